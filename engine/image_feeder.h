// Decodes one model's images no faster than the devices take them.
//
// A decoded image is often ten times its file, so a queue of them would dwarf the model. Calls therefore
// wait here encoded, and decoding pauses while two batches' worth of pixels wait for each device. Callers
// take turns an image at a time, and so do one caller's calls.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/thread_pool.h"
#include "engine/call_state.h"
#include "engine/image_decoder.h"

namespace fuseline {

class ImageFeeder {
 public:
  ImageFeeder(const LoadedPass& pass, Scheduler& scheduler, const ImageDecoder& decoder, int threads);
  // Every call that was added must have ended.
  ~ImageFeeder();

  ImageFeeder(const ImageFeeder&) = delete;
  ImageFeeder& operator=(const ImageFeeder&) = delete;

  // Enqueues each of the call's images as it is decoded, and drops the permit after the last. It has one at
  // least, and may have texts too.
  void add(Call& call, std::shared_ptr<Permit> permit);

 private:
  // One image of a call. Dropping a call's last permit may end the call, so it must not happen under the
  // lock.
  struct Cursor {
    Call* call = nullptr;
    std::shared_ptr<Permit> permit;
    size_t index = 0;
  };
  struct Caller {
    CallerId id = 0;
    std::deque<Cursor> calls;  // Never empty.
  };

  void work();
  std::optional<Cursor> take();  // Nothing once the feeder is stopping.
  Cursor next_turn();
  std::vector<Cursor> remove_failed();
  void decode(Call& call, size_t index);
  std::shared_ptr<const Image> charge(Image image);

  const LoadedPass& pass_;
  Scheduler& scheduler_;
  const ImageDecoder& decoder_;
  const int64_t most_bytes_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Caller> callers_;  // The next to have a turn first.
  int64_t held_bytes_ = 0;
  TimePoint next_sweep_;
  bool stopping_ = false;
  ThreadPool workers_;  // Last, so that it is joined first.
};

}  // namespace fuseline
