#include "engine/executor.h"

#include <algorithm>
#include <cmath>
#include <thread>
#include <utility>

#include "engine/call_state.h"

namespace fuseline {
namespace {

// Waking another thread costs about as much as this many replies.
constexpr size_t kMostRepliesInline = 4;

// Between looks at a busy device and the queue, whose lock the callers need too. A sleep would take ten times
// this.
constexpr std::chrono::microseconds kPollPeriod(5);

Call& call_of(const BatchEntry& entry) { return static_cast<Call&>(*entry.job); }

void pause_polling() {
  const TimePoint until = Clock::real().now() + kPollPeriod;
  while (Clock::real().now() < until) std::this_thread::yield();
}

// One small input: enough to load the kernels, and to show weights that are not numbers.
void warm_up(Backend& backend, Program& program, const LoadedModel& model) {
  const std::vector<int32_t> ids =
      model.tokenizer ? model.tokenizer->encode("a", {.max_tokens = 3}).ids : std::vector<int32_t>();
  Sequence sequence{.length = static_cast<int>(ids.size()), .ids = ids};
  std::vector<uint8_t> grey;
  if (model.resize) {
    sequence = {.length = model.resize->rows_an_image(),
                .image = {.width = model.resize->width, .height = model.resize->height}};
    grey.assign(sequence.image.bytes(), 128);
    sequence.image.pixels = grey.data();
  }
  backend.submit(program, {.sequences = {&sequence, 1}});
  if (!std::ranges::all_of(backend.wait().outputs.front(),
                           [](float value) { return std::isfinite(value); })) {
    fail(Code::kDataLoss, "its first result on {} is not finite: the weights are damaged{}",
         backend.info().id, model.info.precision == DType::kF16 ? ", or they need --precision bf16" : "");
  }
}

}  // namespace

Executor::Executor(ExecutorId id, const Device& device, Shared shared)
    : id_(id), shared_(std::move(shared)), thread_(1, text("executor-{}", id)) {
  post([&] {
    backend_ = shared_.options.open(
        device, {.threads = shared_.options.threads, .deterministic = shared_.options.deterministic});
  }).get();
}

std::future<void> Executor::post(std::function<void()> work) {
  const auto task = std::make_shared<std::packaged_task<void()>>(std::move(work));
  std::future<void> done = task->get_future();
  thread_.submit(0, [task] { (*task)(); });
  return done;
}

DeviceStats Executor::stats() const {
  return {.id = device().id,
          .name = device().name,
          .memory_bytes = backend_->memory_bytes(),
          .busy_seconds = busy_seconds_};
}

std::unique_ptr<Program> Executor::prepare(const LoadedModel& model, const Pass& pass) {
  std::unique_ptr<Program> program;
  post([&] {
    program = backend_->prepare(pass, model.info.precision, model.capacity);
    warm_up(*backend_, *program, model);
  }).get();
  return program;
}

void Executor::start(const std::vector<std::unique_ptr<LoadedModel>>& models) {
  for (const auto& model : models) lanes_[model->queue].model = model.get();
  serving_ = post([this]() noexcept { serve(); });
}

void Executor::join() const {
  if (serving_.valid()) serving_.wait();
}

void Executor::serve() {
  Scheduler& scheduler = shared_.scheduler;
  while (std::optional<ItemBatch> first = scheduler.pull(id_)) {
    launch(std::move(*first));
    while (!flights_.empty()) {
      if (std::ssize(flights_) >= device().in_flight || backend_->finished()) {
        land();
        continue;
      }
      std::optional<ItemBatch> next;
      if (scheduler.has_waiting_items() && next_is_due()) next = scheduler.try_pull(id_);
      if (next) {
        launch(std::move(*next));
      } else {
        pause_polling();
      }
    }
  }
}

// A batch is closed as late as keeps the device busy. It is then fuller, and a query that arrives meanwhile
// waits for one batch less.
bool Executor::next_is_due() const {
  const ItemBatch& running = flights_.front().batch;
  const Duration run = lanes_.at(running.queue).forecast.least_run_time(running.total.rows);
  return Clock::real().now() >= running_since_ + launches_.delay_within(run);
}

void Executor::launch(ItemBatch batch) {
  Lane& lane = lanes_.at(batch.queue);
  const bool timed = lane.sampler.next();
  try {
    sequences_.clear();
    for (const BatchEntry& entry : batch.entries)
      sequences_.push_back(call_of(entry).sequence(entry.item.index));
    backend_->submit(*lane.model->programs[id_], {.sequences = sequences_, .timed = timed});
  } catch (...) {
    lane.sampler.record(timed, 0);
    abandon(batch);
    return;
  }
  for (const BatchEntry& entry : batch.entries) call_of(entry).release_input(entry.item.index);
  const TimePoint now = Clock::real().now();
  launches_.record(now - batch.pulled);
  if (flights_.empty()) running_since_ = now;
  flights_.push_back({std::move(batch), timed});
}

void Executor::land() {
  Flight flight = std::move(flights_.front());
  flights_.pop_front();
  Lane& lane = lanes_.at(flight.batch.queue);
  KernelSampler& sampler = lane.sampler;
  BatchResult result;
  try {
    result = backend_->wait();
  } catch (...) {
    sampler.record(flight.timed, 0);
    abandon(flight.batch);
    return;
  }
  running_since_ = Clock::real().now();
  const auto time =
      std::chrono::duration_cast<Duration>(std::chrono::duration<double>(result.device_seconds));
  if (!flight.timed) lane.forecast.record(flight.batch.total.rows, time);
  sampler.record(flight.timed, result.device_seconds);
  busy_seconds_ += result.device_seconds;
  deliver(flight, result);

  // Ending a call runs its callback, which may serialise and send a reply. A CPU has nothing to do meanwhile.
  const bool hand_off = device().in_flight > 1 && flight.batch.entries.size() > kMostRepliesInline;
  auto finish = [&scheduler = shared_.scheduler, batch = std::move(flight.batch), time] {
    scheduler.finish(batch, time);
  };
  if (hand_off) {
    shared_.replies.submit(id_, std::move(finish));
  } else {
    finish();
  }
}

void Executor::deliver(const Flight& flight, const BatchResult& result) {
  const ItemBatch& batch = flight.batch;
  const ModelInfo& model = lanes_.at(batch.queue).model->info;
  const TimePoint ended = Clock::real().now();
  std::span<const float> rows = result.outputs.front();
  for (const BatchEntry& entry : batch.entries) {
    call_of(entry).store(entry.item.index, rows.first(model.width));
    call_of(entry).note_batch(entry.enqueued, batch.pulled, ended);
    rows = rows.subspan(model.width);
  }
  if (EngineObserver* observer = shared_.options.observer) {
    observer->on_batch({.model = &model,
                        .device = id_,
                        .sequences = static_cast<int>(batch.total.sequences),
                        .tokens = static_cast<int>(batch.total.rows),
                        .device_seconds = result.device_seconds,
                        .kernels = result.kernels});
  }
}

void Executor::abandon(const ItemBatch& batch) {
  Status status = current_status();
  if (status.code == Code::kUnavailable) {
    shared_.on_fault(status);
  } else if (status.code == Code::kInvalidArgument) {
    status.code = Code::kInternal;  // The inputs passed the engine's checks, so the callers are not at fault.
  }
  shared_.scheduler.finish(batch, {}, status);
}

}  // namespace fuseline
