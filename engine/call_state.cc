#include "engine/call_state.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <utility>

#include "engine/routing.h"
#include "engine/text_inputs.h"

namespace fuseline {
namespace {

// Replaces `mark` if `time` comes before it in `order`.
template <typename Order>
void advance(std::atomic<TimePoint>& mark, TimePoint time, Order order) {
  TimePoint seen = mark.load(std::memory_order_relaxed);
  while (order(time, seen) && !mark.compare_exchange_weak(seen, time, std::memory_order_relaxed)) {
  }
}

Duration between(TimePoint from, TimePoint to) { return to > from ? to - from : Duration{}; }

// x * 0 is 0 for a finite x, and otherwise NaN. A fixed number of sums lets the compiler vectorise it.
bool all_finite(std::span<const float> values) {
  std::array<float, 16> sums{};
  for (; values.size() >= sums.size(); values = values.subspan(sums.size())) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += values[i] * 0;
  }
  const auto finite = [](float value) { return std::isfinite(value); };
  return std::ranges::all_of(sums, finite) && std::ranges::all_of(values, finite);
}

void check_kinds(const Request& request, const ModelInfo& model) {
  if (request.inputs.empty()) fail(Code::kInvalidArgument, "the call has no inputs; send at least one");
  const bool takes_images = model.modality == Modality::kImage;
  const std::string_view takes = takes_images ? "images" : "texts, pairs and token ids";
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    const CallInput& input = request.inputs[i];
    if (std::holds_alternative<std::monostate>(input)) {
      fail(Code::kInvalidArgument, "input {} holds nothing; {} takes {}", i, model.name, takes);
    }
    if (std::holds_alternative<ImageInput>(input) != takes_images) {
      fail(Code::kInvalidArgument, "input {} is {}, but {} takes {}", i,
           takes_images ? "not an image" : "an image", model.name, takes);
    }
  }
}

}  // namespace

int64_t input_bytes(const CallInput& input) {
  if (const auto* one = std::get_if<TextInput>(&input)) return std::ssize(one->text);
  if (const auto* pair = std::get_if<PairInput>(&input))
    return std::ssize(pair->first) + std::ssize(pair->second);
  if (const auto* image = std::get_if<ImageInput>(&input)) return std::ssize(image->bytes);
  if (const auto* tokens = std::get_if<TokenInput>(&input)) {
    return static_cast<int64_t>(tokens->ids.size_bytes() + tokens->type_ids.size_bytes());
  }
  return 0;
}

Status input_failure(size_t index) {
  Status status = current_status();
  const std::string subject = text("input {}", index);
  if (!status.message.starts_with(subject)) status.message = text("{}: {}", subject, status.message);
  return status;
}

Call::Call(Request request, CallCounter& counter)
    : request_(std::move(request)), counter_(counter), started_(Clock::real().now()) {
  counter_.add();
}

void Call::bind(const LoadedModel& model, std::optional<Task> task) {
  model_ = &model;
  require_task(model.info, task);
  check_kinds(request_, model.info);
  prompt_ = find_prompt(model.info, request_.prompt_name);
  if (task == Task::kEmbed && !prompt_.empty() && !model.pools_prompt) {
    fail(Code::kUnsupported,
         "{} sets include_prompt to false, but Fuseline pools every token; call it without a prompt",
         model.info.name);
  }
  check_task_options();
}

int64_t Call::held_bytes() const {
  int64_t bytes = std::ssize(request_.inputs) * model_->info.width * int64_t{sizeof(float)};
  for (const CallInput& input : request_.inputs) bytes += input_bytes(input);
  return bytes;
}

void Call::allocate() {
  const size_t count = request_.inputs.size();
  inputs_.resize(count);
  summaries_.resize(count);
  rows_.resize(count * model_->info.width);
}

bool Call::prepare_text(size_t index) {
  Encoding encoding = encode_for_model(*this, index);
  summaries_[index] = {.tokens = static_cast<int>(encoding.ids.size()), .truncated = encoding.truncated};
  PreparedInput& input = inputs_[index];
  input.ids = std::move(encoding.ids);
  if (std::ranges::any_of(encoding.type_ids, std::identity())) input.type_ids = std::move(encoding.type_ids);
  return true;
}

void Call::set_image(size_t index, std::shared_ptr<const Image> image) {
  inputs_[index].image = std::move(image);
  summaries_[index].tokens = model_->info.max_input_tokens;
}

Item Call::item(size_t index) const {
  return {
      .index = static_cast<int64_t>(index),
      .amount = {.rows = summaries_[index].tokens, .sequences = 1, .bytes = sequence(index).image.bytes()}};
}

Sequence Call::sequence(size_t index) const {
  const PreparedInput& input = inputs_[index];
  Sequence sequence{.length = summaries_[index].tokens,
                    .ids = input.ids,
                    .type_ids = input.type_ids,
                    .normalize = normalizes()};
  if (input.image)
    sequence.image = {input.image->pixels.get(), input.image->width, input.image->height,
                      input.image->resized};
  return sequence;
}

void Call::store(size_t index, std::span<const float> row) {
  std::ranges::copy(row, &rows_[index * row.size()]);
}

void Call::note_prepared() { advance(last_prepared_, Clock::real().now(), std::greater()); }

void Call::note_batch(TimePoint enqueued, TimePoint pulled, TimePoint ended) {
  advance(first_enqueued_, enqueued, std::less());
  advance(first_pulled_, pulled, std::less());
  advance(last_ended_, ended, std::greater());
}

Timings Call::timings() const {
  return {.preprocess = between(started_, last_prepared_),
          .queue = between(first_enqueued_, first_pulled_),
          .compute = between(first_pulled_, last_ended_),
          .total = between(started_, Clock::real().now())};
}

Status Call::check_rows() const {
  if (all_finite(rows_)) return {};
  const auto bad = std::ranges::find_if(rows_, [](float value) { return !std::isfinite(value); });
  const ModelInfo& model = model_->info;
  return {Code::kInternal,
          text("input {} gave a result that is not finite in {}; {}", (bad - rows_.begin()) / model.width,
               dtype_name(model.precision),
               model.precision == DType::kF16 ? text("serve {} with --precision bf16", model.name)
                                              : text("the weights of {} may be damaged", model.name))};
}

void Call::on_done(const Status& status) noexcept {
  inputs_.clear();  // A failed call may still hold decoded images, whose room others wait for.
  Reply common{.status = status.ok() ? check_rows() : status,
               .model = model_ != nullptr ? &model_->info : nullptr,
               .timings = timings()};
  if (common.status.ok()) common.inputs = std::move(summaries_);
  reply(std::move(common));
  counter_.remove();
}

}  // namespace fuseline
