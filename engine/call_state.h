// An accepted call on its way through the engine.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/call.h"
#include "engine/loaded_model.h"
#include "preprocess/image.h"

namespace fuseline {

// An input as a pass takes it.
struct PreparedInput {
  std::vector<int32_t> ids;
  std::vector<int32_t> type_ids;  // Empty for all 0.
  std::shared_ptr<const Image> image;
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

  // Sets the model, and checks what can be checked without reading an input. Throws kInvalidArgument.
  void bind(const LoadedModel& model, std::optional<Task> task);
  // What the call holds in memory while it waits, but for decoded images, which have a bound of their own.
  virtual int64_t held_bytes() const;
  // Makes room for the prepared inputs and the results, once the call is admitted.
  virtual void allocate();

  // Tokenises an input, or checks its ids. Returns false if the call needs no device. Throws
  // kInvalidArgument.
  virtual bool prepare_text(size_t index);
  void set_image(size_t index, std::shared_ptr<const Image> image);
  // For the scheduler, once the input is prepared.
  Item item(size_t index) const;
  void note_prepared();

  // For an executor.
  Sequence sequence(size_t index) const;
  void release_input(size_t index) { inputs_[index] = {}; }
  void store(size_t index, std::span<const float> row);
  void note_batch(TimePoint enqueued, TimePoint pulled, TimePoint ended);

  // Also ends a call that was refused.
  void on_done(const Status& status) noexcept final;

 protected:
  // Throws kInvalidArgument for an option of the task's own that does not fit the model.
  virtual void check_task_options() {}
  virtual bool normalizes() const { return false; }
  // Adds the task's results if `common.status` is ok, and runs the callback.
  virtual void reply(Reply common) = 0;

  std::vector<InputSummary> summaries_;
  std::vector<float> rows_;  // [inputs, width]

 private:
  Status check_rows() const;
  Timings timings() const;

  Request request_;
  CallCounter& counter_;
  const LoadedModel* model_ = nullptr;
  std::string_view prompt_;
  std::vector<PreparedInput> inputs_;

  TimePoint started_;
  std::atomic<TimePoint> last_prepared_ = TimePoint::min();
  std::atomic<TimePoint> first_enqueued_ = TimePoint::max();
  std::atomic<TimePoint> first_pulled_ = TimePoint::max();
  std::atomic<TimePoint> last_ended_ = TimePoint::min();
};

// The bytes that an input's views cover.
int64_t input_bytes(const CallInput& input);

// The exception being handled, as the failure of one input.
Status input_failure(size_t index);

}  // namespace fuseline
