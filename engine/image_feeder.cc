#include "engine/image_feeder.h"

#include <algorithm>
#include <utility>

namespace fuseline {
namespace {

// How soon a call that was cancelled or expired while it waited here gives back its place and its pixels.
constexpr std::chrono::milliseconds kSweepPeriod(20);

}  // namespace

ImageFeeder::ImageFeeder(const LoadedPass& pass, Scheduler& scheduler, const ImageDecoder& decoder,
                         int threads)
    : pass_(pass),
      scheduler_(scheduler),
      decoder_(decoder),
      most_bytes_(2 * pass.budget.bytes * std::ssize(pass.programs)),
      workers_(threads, "decode") {
  for (int i = 0; i < workers_.size(); ++i) workers_.submit(0, [this] { work(); });
}

ImageFeeder::~ImageFeeder() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

void ImageFeeder::add(Call& call, std::shared_ptr<Permit> permit) {
  Cursor cursor{.call = &call, .permit = std::move(permit), .index = call.next_image(0)};
  const CallerId id = call.request().caller;
  const std::scoped_lock lock(mutex_);
  auto caller = std::ranges::find(callers_, id, &Caller::id);
  if (caller == callers_.end()) caller = callers_.insert(caller, {.id = id});
  caller->calls.push_back(std::move(cursor));
  changed_.notify_one();
}

ImageFeeder::Cursor ImageFeeder::next_turn() {
  std::deque<Cursor>& calls = callers_.front().calls;
  Cursor cursor = std::move(calls.front());
  calls.pop_front();
  if (const size_t next = cursor.call->next_image(cursor.index + 1);
      next < cursor.call->request().inputs.size()) {
    calls.push_back({cursor.call, cursor.permit, next});
  }
  if (calls.empty()) {
    callers_.pop_front();
  } else {
    callers_.splice(callers_.end(), callers_, callers_.begin());
  }
  return cursor;
}

std::vector<ImageFeeder::Cursor> ImageFeeder::remove_failed() {
  std::vector<Cursor> failed;
  for (Caller& caller : callers_) {
    for (Cursor& cursor : caller.calls) {
      if (!scheduler_.wanted(*cursor.call)) failed.push_back(std::exchange(cursor, {}));
    }
    std::erase_if(caller.calls, [](const Cursor& cursor) { return cursor.call == nullptr; });
  }
  callers_.remove_if([](const Caller& caller) { return caller.calls.empty(); });
  return failed;
}

std::optional<ImageFeeder::Cursor> ImageFeeder::take() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const TimePoint now = Clock::real().now();
    if (callers_.empty()) {
      changed_.wait(lock);
    } else if (now >= next_sweep_) {
      next_sweep_ = now + kSweepPeriod;
      std::vector<Cursor> failed = remove_failed();
      lock.unlock();
      failed.clear();
      lock.lock();
    } else if (held_bytes_ >= most_bytes_) {
      changed_.wait_for(lock, kSweepPeriod);
    } else {
      Cursor cursor = next_turn();
      if (!callers_.empty()) changed_.notify_one();
      return cursor;
    }
  }
  return std::nullopt;
}

void ImageFeeder::work() {
  while (const std::optional<Cursor> cursor = take()) {
    Call& call = *cursor->call;
    if (!scheduler_.wanted(call)) continue;
    try {
      decode(call, cursor->index);
    } catch (...) {
      scheduler_.cancel(call, input_failure(cursor->index));
    }
  }
}

void ImageFeeder::decode(Call& call, size_t index) {
  if (const auto* file = std::get_if<ImageInput>(&call.request().inputs[index])) {
    call.set_image(
        index, charge(pass_.resize ? decoder_.decode(file->bytes, *pass_.resize, pass_.largest_staged_image)
                                   : decoder_.decode_whole(file->bytes, call.model().info)));
  } else {
    call.prepare_pixels(index);
  }
  call.note_prepared();
  const Item item = call.item(index);
  scheduler_.enqueue(call, pass_.queue, {&item, 1});
}

std::shared_ptr<const Image> ImageFeeder::charge(Image image) {
  // Small images fill a batch by their number, so each counts for its share of one at least.
  const int64_t bytes =
      std::max(static_cast<int64_t>(image.bytes()), pass_.budget.bytes / pass_.budget.sequences);
  auto owned = std::make_unique<const Image>(std::move(image));
  {
    const std::scoped_lock lock(mutex_);
    held_bytes_ += bytes;
  }
  return {owned.release(), [this, bytes](const Image* done) {
            std::default_delete<const Image>()(done);
            const std::scoped_lock lock(mutex_);
            const bool was_full = held_bytes_ >= most_bytes_;
            held_bytes_ -= bytes;
            if (was_full) changed_.notify_one();
          }};
}

}  // namespace fuseline
