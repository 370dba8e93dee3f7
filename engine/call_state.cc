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

std::string_view kinds_taken(const ModelInfo& model) {
  if (model.takes_images) return model.takes_text ? "texts and images" : "images";
  return model.serves(Task::kTag) ? "texts" : "texts, pairs and token ids";
}

// Characters are counted only in a text that has enough bytes for too many. With no index it is the prompt.
void check_length(std::string_view content, int64_t most, std::optional<size_t> index) {
  if (std::ssize(content) <= most) return;
  const int64_t characters = std::ranges::count_if(content, [](char byte) { return (byte & 0xC0) != 0x80; });
  if (characters <= most) return;
  fail(Code::kInvalidArgument,
       "{} has {} characters, but the most is {}; split it, or raise --max-input-chars",
       index ? text("input {}", *index) : "the prompt", characters, most);
}

void check_lengths(const Request& request, int64_t most) {
  check_length(request.prompt.value_or(""), most, std::nullopt);
  const char* checked = nullptr;  // A reranker's query is the first of every pair.
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    if (const auto* one = std::get_if<TextInput>(&request.inputs[i])) check_length(one->text, most, i);
    if (const auto* pair = std::get_if<PairInput>(&request.inputs[i])) {
      if (pair->first.data() != checked) check_length(pair->first, most, i);
      check_length(pair->second, most, i);
      checked = pair->first.data();
    }
  }
}

void check_kinds(const Request& request, const ModelInfo& model) {
  if (request.inputs.empty()) fail(Code::kInvalidArgument, "the call has no inputs; send at least one");
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    const CallInput& input = request.inputs[i];
    if (std::holds_alternative<std::monostate>(input)) {
      fail(Code::kInvalidArgument, "input {} holds nothing; {} takes {}", i, model.name, kinds_taken(model));
    }
    if (!takes_kind(model, input)) {
      fail(Code::kInvalidArgument, "input {} is {}, but {} takes {}", i,
           model.takes_images ? "not an image" : "an image", model.name, kinds_taken(model));
    }
  }
}

}  // namespace

// x * 0 is 0 for a finite x, and otherwise NaN. A fixed number of sums lets the compiler vectorise it.
bool all_finite(std::span<const float> values) {
  std::array<float, 16> sums{};
  for (; values.size() >= sums.size(); values = values.subspan(sums.size())) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += values[i] * 0;
  }
  const auto finite = [](float value) { return std::isfinite(value); };
  return std::ranges::all_of(sums, finite) && std::ranges::all_of(values, finite);
}

void require_half_range(std::span<const float> values, std::string_view what, size_t index) {
  constexpr float kLargestHalf = 65504;
  const auto bad =
      std::ranges::find_if_not(values, [](float value) { return std::abs(value) <= kLargestHalf; });
  if (bad == values.end()) return;
  fail(Code::kInvalidArgument, "input {} has the {} {} at position {}, but each must be from {} to {}", index,
       what, *bad, bad - values.begin(), -kLargestHalf, kLargestHalf);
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

size_t Call::next_image(size_t index) const {
  while (index < request_.inputs.size() && !is_image(index)) ++index;
  return index;
}

int64_t Call::input_bytes(size_t index) const {
  const CallInput& input = request_.inputs[index];
  if (const auto* one = std::get_if<TextInput>(&input)) return std::ssize(prompt_) + std::ssize(one->text);
  if (const auto* pair = std::get_if<PairInput>(&input)) {
    return std::ssize(prompt_) + std::ssize(pair->first) + std::ssize(pair->second);
  }
  if (const auto* tokens = std::get_if<TokenInput>(&input)) {
    return static_cast<int64_t>(tokens->ids.size_bytes() + tokens->type_ids.size_bytes());
  }
  if (const auto* pixels = std::get_if<PixelInput>(&input)) {
    return static_cast<int64_t>(pixels->values.size_bytes());
  }
  if (const auto* latents = std::get_if<LatentInput>(&input)) return std::ssize(latents->bytes);
  return std::ssize(std::get<ImageInput>(input).bytes);
}

void Call::bind(const LoadedModel& model, std::optional<Task> task) {
  model_ = &model;
  require_task(model.info, task);
  check_kinds(request_, model.info);
  check_lengths(request_, model.max_input_chars);
  prompt_ = find_prompt(model.info, request_);
  if (!prompt_.empty()) prompt_rows_ = unpooled_prompt_rows(model, prompt_);
  settle_options();
}

const Value& Call::output_shape() const { return model_->pass(first_pass(0)).outputs[output_]; }

int64_t Call::most_tokens(size_t index) const {
  const ModelInfo& info = model_->info;
  if (is_image(index)) return info.image_tokens;
  if (const auto* tokens = std::get_if<TokenInput>(&request_.inputs[index])) {
    return std::min<int64_t>(std::ssize(tokens->ids), info.max_input_tokens);
  }
  constexpr int64_t kMostSpecialTokens = 4;
  return std::min<int64_t>(input_bytes(index) + kMostSpecialTokens, info.max_input_tokens);
}

int64_t Call::result_bytes(size_t index) const {
  const Value& shape = output_shape();
  return (shape.rows == Rows::kTokens ? most_tokens(index) : 1) * shape.columns * int64_t{sizeof(float)};
}

int64_t Call::held_bytes() const {
  int64_t bytes = 0;
  for (size_t i = 0; i < request_.inputs.size(); ++i) bytes += input_bytes(i) + result_bytes(i);
  return bytes;
}

void Call::allocate_inputs() {
  inputs_.resize(request_.inputs.size());
  summaries_.resize(request_.inputs.size());
}

void Call::allocate() {
  allocate_inputs();
  const size_t count = request_.inputs.size();
  if (const Value& shape = output_shape(); shape.rows != Rows::kSequences) {
    token_rows_.resize(count);
  } else {
    rows_.resize(count * shape.columns);
  }
}

// Room for a token's rows is made here, so that an executor never allocates.
void Call::summarise(size_t index, InputSummary summary) {
  summaries_[index] = summary;
  if (!token_rows_.empty())
    token_rows_[index].reserve(static_cast<size_t>(summary.tokens) * output_shape().columns);
}

bool Call::prepare_text(size_t index) {
  set_tokens(index, encode_for_model(*this, index));
  return true;
}

void Call::set_tokens(size_t index, Encoding encoding) {
  const int tokens = static_cast<int>(encoding.ids.size());
  summarise(index, {.tokens = tokens, .truncated = encoding.truncated});
  PreparedInput& input = inputs_[index];
  input.ids = std::move(encoding.ids);
  if (std::ranges::any_of(encoding.type_ids, std::identity())) input.type_ids = std::move(encoding.type_ids);
  if (!std::holds_alternative<TokenInput>(request_.inputs[index]))
    input.prompt_rows = std::min(prompt_rows_, tokens - 1);
}

void Call::set_image(size_t index, std::shared_ptr<const Image> image) {
  inputs_[index].image = std::move(image);
  summarise(index, {.tokens = model_->info.image_tokens});
}

void Call::set_picture(size_t index, PreparedInput input, int64_t places, int64_t result_rows) {
  inputs_[index] = std::move(input);
  summaries_[index] = {.tokens = static_cast<int>(places)};
  token_rows_[index].reserve(result_rows * output_shape().columns);
}

void Call::prepare_pixels(size_t index) {
  const ModelInfo& info = model_->info;
  const auto& [values, width, height] = std::get<PixelInput>(request_.inputs[index]);
  if (width != info.image_width || height != info.image_height || std::ssize(values) != 3 * width * height) {
    fail(Code::kInvalidArgument,
         "input {} has {} pixel values as [3, {}, {}], but {} takes [3, {}, {}]; use its image processor, or "
         "send the file",
         index, values.size(), height, width, info.name, info.image_height, info.image_width);
  }
  require_half_range(values, "pixel value", index);
  summarise(index, {.tokens = info.image_tokens});
}

Item Call::item(size_t index) const {
  return {
      .index = static_cast<int64_t>(index),
      .amount = {.rows = summaries_[index].tokens, .sequences = 1, .bytes = sequence(index).image.bytes()},
      .key = output_};
}

Sequence Call::sequence(size_t index) const {
  const PreparedInput& input = inputs_[index];
  if (input.picture.width > 0)
    return {.length = static_cast<int>(input.picture.pixels()), .picture = input.picture};
  Sequence sequence{.length = summaries_[index].tokens,
                    .ids = input.ids,
                    .type_ids = input.type_ids,
                    .normalize = normalize_,
                    .prompt_rows = input.prompt_rows};
  if (const Image* image = input.image.get()) {
    sequence.image = {image->pixels.get(), image->width, image->height, image->resized};
  } else if (const auto* pixels = std::get_if<PixelInput>(&request_.inputs[index])) {
    const ModelInfo& info = model_->info;
    sequence.image = {
        .width = info.image_width, .height = info.image_height, .values = pixels->values.data()};
  }
  return sequence;
}

void Call::store(size_t index, std::span<const float> rows) {
  if (token_rows_.empty()) {
    std::ranges::copy(rows, &rows_[index * rows.size()]);
  } else {
    token_rows_[index].assign(rows.begin(), rows.end());
  }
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
  int64_t bad = std::ranges::find_if_not(token_rows_, all_finite) - token_rows_.begin();
  if (!all_finite(rows_)) {
    const auto value = std::ranges::find_if(rows_, [](float one) { return !std::isfinite(one); });
    bad = (value - rows_.begin()) / output_shape().columns;
  } else if (bad == std::ssize(token_rows_)) {
    return {};
  }
  return not_finite(bad);
}

Status Call::not_finite(size_t index) const {
  const ModelInfo& model = model_->info;
  return {Code::kInternal,
          text("input {} gave a result that is not finite in {}; {}", index, dtype_name(model.precision),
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
