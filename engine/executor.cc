#include "engine/executor.h"

#include <thread>
#include <utility>

namespace fuseline {
namespace {

// Waking another thread costs about as much as this many replies.
constexpr size_t kMostRepliesInline = 4;

// Between looks at a busy device and the queue, whose lock the callers need too. A sleep would take ten times
// this.
constexpr std::chrono::microseconds kPollPeriod(5);

void pause_polling() {
  const TimePoint until = Clock::real().now() + kPollPeriod;
  while (Clock::real().now() < until) std::this_thread::yield();
}

}  // namespace

Executor::Executor(ExecutorId id, const Device& device, Shared shared)
    : id_(id), kind_(device.kind), shared_(std::move(shared)), thread_(1, text("executor-{}", id)) {
  post([&] { backend_ = shared_.options.open(device, shared_.options.backend()); }).get();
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

std::unique_ptr<KvCache> Executor::reserve_cache(const CacheShape& shape, DType precision) {
  std::unique_ptr<KvCache> cache;
  post([&] { cache = backend_->reserve_cache(shape, precision); }).get();
  return cache;
}

std::unique_ptr<Program> Executor::prepare(const LoadedModel& model, const LoadedPass& loaded,
                                           const Pass& pass) {
  std::unique_ptr<Program> program;
  Capacity capacity = loaded.capacity;
  if (loaded.generates()) capacity.cache = model.caches[id_].get();
  post([&] { program = backend_->prepare(pass, model.info.precision, capacity); }).get();
  // A first batch may have the driver compile every kernel, which is a CPU's work.
  const auto ticket =
      watch({.total = {.rows = loaded.resize ? model.info.image_tokens : 1}}, DeviceKind::kCpu);
  std::future<void> warm = post([&] { warm_up(*backend_, *program, model, loaded); });
  warm.wait();
  if (!shared_.watchdog.release(ticket))
    fail(Code::kUnavailable, "its first batch outlasted --batch-timeout");
  warm.get();
  return program;
}

void Executor::start(const std::vector<std::unique_ptr<LoadedModel>>& models) {
  for (const auto& model : models) {
    for (const auto& pass : model->passes) {
      if (pass) lanes_[pass->queue] = {.model = &model->info, .pass = pass.get()};
    }
  }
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

Watchdog::Ticket Executor::watch(ItemBatch batch, DeviceKind slow_as) {
  const Duration given = shared_.options.batch_timeout;
  const Duration limit = given > Duration{} ? given : default_batch_timeout(slow_as, batch.total.rows);
  return shared_.watchdog.watch(
      {.executor = id_, .device = device().id, .limit = limit, .batch = std::move(batch)});
}

void Executor::launch(ItemBatch batch) {
  Lane& lane = lanes_.at(batch.queue);
  const auto ticket = watch(batch, kind_);
  Flight flight{.batch = std::move(batch), .timed = lane.sampler.next(), .ticket = ticket};
  try {
    Batch inputs = gather_inputs(flight.batch, *lane.pass, runner(), inputs_);
    inputs.timed = flight.timed;
    backend_->submit(*lane.pass->programs[id_], inputs);
  } catch (...) {
    inputs_.taken.clear();
    lane.sampler.record(flight.timed, 0);
    abandon(flight);
    return;
  }
  inputs_.taken.clear();
  const TimePoint now = Clock::real().now();
  launches_.record(now - flight.batch.pulled);
  if (flights_.empty()) running_since_ = now;
  flights_.push_back(std::move(flight));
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
    abandon(flight);
    return;
  }
  if (!shared_.watchdog.release(flight.ticket)) return;
  running_since_ = Clock::real().now();
  const auto time =
      std::chrono::duration_cast<Duration>(std::chrono::duration<double>(result.device_seconds));
  if (!flight.timed) lane.forecast.record(flight.batch.total.rows, time);
  sampler.record(flight.timed, result.device_seconds);
  busy_seconds_ += result.device_seconds;
  scatter_outputs(flight.batch, *lane.pass, result, runner(), token_times_);
  report(flight.batch, lane, result);

  // Ending a call runs its callback, which may serialise and send a reply. A CPU has nothing to do meanwhile.
  const bool pictures = lane.pass->takes_pictures();
  const bool hand_off =
      device().in_flight > 1 && (pictures || flight.batch.entries.size() > kMostRepliesInline);
  auto finish = [&scheduler = shared_.scheduler, batch = std::move(flight.batch), time, pictures] {
    if (pictures) shape_outputs(batch, scheduler);
    scheduler.finish(batch, time);
  };
  if (hand_off) {
    shared_.replies.submit(id_, std::move(finish));
  } else {
    finish();
  }
}

void Executor::report(const ItemBatch& batch, const Lane& lane, const BatchResult& result) const {
  if (EngineObserver* observer = shared_.options.observer) {
    observer->on_batch({.model = lane.model,
                        .device = id_,
                        .sequences = static_cast<int>(batch.total.sequences),
                        .tokens = static_cast<int>(batch.total.rows),
                        .device_seconds = result.device_seconds,
                        .kernels = result.kernels,
                        .generated = lane.pass->kind == PassKind::kStep ? &token_times_ : nullptr});
  }
}

void Executor::abandon(const Flight& flight) {
  if (!shared_.watchdog.release(flight.ticket)) return;
  Status status = current_status();
  if (status.code == Code::kUnavailable) {
    shared_.on_fault(status);
  } else if (status.code == Code::kInvalidArgument) {
    status.code = Code::kInternal;  // The inputs passed the engine's checks, so the callers are not at fault.
  }
  shared_.scheduler.finish(flight.batch, {}, status);
}

}  // namespace fuseline
