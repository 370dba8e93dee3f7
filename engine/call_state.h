// An accepted call on its way through the engine.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/call.h"
#include "engine/loaded_model.h"
#include "preprocess/image.h"

namespace fuseline {

// An input as a pass takes it.
struct PreparedInput {
  std::vector<int32_t> ids;
  std::vector<int32_t> type_ids;  // Empty for all 0.
  int prompt_rows = 0;
  std::shared_ptr<const Image> image;
  PictureSize picture;      // For an autoencoder: of `image`, or of
  std::vector<float> rows;  // its latents, with a row a place.
};

// Counts the calls whose callbacks have yet to return.
class CallCounter {
 public:
  void add() { ++count_; }
  void remove() {
    if (--count_ == 0) count_.notify_all();
  }
  void wait_for_none() const {
    for (int count = count_; count != 0; count = count_) count_.wait(count);
  }

 private:
  std::atomic<int> count_ = 0;
};

// A subclass a task (engine/tasks.h) shapes the reply. Each input belongs to one thread at a time: first the
// one that prepares it, then an executor. The scheduler's lock orders those, and both before `on_done`.
class Call : public Job {
 public:
  Call(Request request, CallCounter& counter);

  const Request& request() const { return request_; }
  // These need `bind`.
  const LoadedModel& model() const { return *model_; }
  std::string_view prompt() const { return prompt_; }

  bool is_image(size_t index) const { return fuseline::is_image(request_.inputs[index]); }
  // The first image from `index` on, or the number of inputs.
  size_t next_image(size_t index) const;
  // What an input's views cover, and the prompt that a text is joined to.
  int64_t input_bytes(size_t index) const;

  // Sets the model, and checks what can be checked without reading an input. Throws kInvalidArgument.
  void bind(const LoadedModel& model, std::optional<Task> task);
  // What the call holds in memory until it ends, but for decoded images, which have a bound of their own.
  int64_t held_bytes() const;
  // Makes room for the prepared inputs and the results, once the call is admitted.
  virtual void allocate();

  // Tokenises an input, or checks its ids. Returns false if the call needs no device. Throws
  // kInvalidArgument.
  virtual bool prepare_text(size_t index);
  virtual void set_image(size_t index, std::shared_ptr<const Image> image);
  // Checks a `PixelInput`, which then runs from where it is. Throws kInvalidArgument.
  void prepare_pixels(size_t index);
  // The pass that a prepared input waits for.
  virtual PassKind first_pass(size_t index) const {
    return is_image(index) ? model_->image_pass() : PassKind::kText;
  }
  // For the scheduler, once the input is prepared. Its key is the output that the call reads, so that no
  // other call waits for the vectors of every token.
  Item item(size_t index) const;
  void note_prepared();

  // For an executor.
  Sequence sequence(size_t index) const;
  PreparedInput take_input(size_t index) { return std::exchange(inputs_[index], {}); }
  void store(size_t index, std::span<const float> rows);
  // After `store` for a picture, perhaps on another thread. What it throws fails the call.
  virtual void shape(size_t /*index*/) {}
  void note_batch(TimePoint enqueued, TimePoint pulled, TimePoint ended);

  // Also ends a call that was refused.
  void on_done(const Status& status) noexcept final;

 protected:
  // Settles the task's options against the model, `output_` and `normalize_` among them. Throws
  // kInvalidArgument for one that does not fit, or for a kind of input that the task does not take.
  virtual void settle_options() {}
  // The most memory that an input's result takes.
  virtual int64_t result_bytes(size_t index) const;
  // Adds the task's results if `common.status` is ok, and runs the callback.
  virtual void reply(Reply common) = 0;

  TimePoint started() const { return started_; }
  void allocate_inputs();
  // The failure of an input whose result has a NaN or an infinity.
  Status not_finite(size_t index) const;
  // A bound for before it is tokenised: a token a byte, up to the model's limit.
  int64_t most_tokens(size_t index) const;
  void set_tokens(size_t index, Encoding encoding);
  // Its latents have so many `places`, and its result has so many rows.
  void set_picture(size_t index, PreparedInput input, int64_t places, int64_t result_rows);

  size_t output_ = kMainOutput;  // Of the pass.
  bool normalize_ = false;       // See `Sequence::normalize`.

  std::vector<InputSummary> summaries_;
  // That output is in one of these, as it has a row a sequence or a row a token.
  std::vector<float> rows_;                     // [inputs, columns]
  std::vector<std::vector<float>> token_rows_;  // For each input, [tokens, columns].

 private:
  const Value& output_shape() const;
  void summarise(size_t index, InputSummary summary);
  Status check_rows() const;
  Timings timings() const;

  Request request_;
  CallCounter& counter_;
  const LoadedModel* model_ = nullptr;
  std::string_view prompt_;
  int prompt_rows_ = 0;  // That pooling leaves out.
  std::vector<PreparedInput> inputs_;

  TimePoint started_;
  std::atomic<TimePoint> last_prepared_ = TimePoint::min();
  std::atomic<TimePoint> first_enqueued_ = TimePoint::max();
  std::atomic<TimePoint> first_pulled_ = TimePoint::max();
  std::atomic<TimePoint> last_ended_ = TimePoint::min();
};

bool all_finite(std::span<const float> values);
// Throws kInvalidArgument unless fp16 can hold each of input `index`'s values. `what` names one.
void require_half_range(std::span<const float> values, std::string_view what, size_t index);

// The exception being handled, as the failure of one input.
Status input_failure(size_t index);

}  // namespace fuseline
