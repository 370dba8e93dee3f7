// A stream is a window of exchanges: they enter the engine one at a time, end in any order, and leave in
// order.
#include <grpc/event_engine/event_engine.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "server/grpc/transport.h"

namespace fuseline::rpc {
namespace {

// A stream reads no more while it holds either of these in requests that it has not answered. They keep a GPU
// busy from one stream, and are all that a client which never reads can make the server hold.
constexpr size_t kWindowRequests = 1024;
constexpr int64_t kWindowBytes = 32 << 20;

// A request that found the queue full tries again when a call leaves it. After this long it does so anyway,
// which is how it learns that its stream has been cancelled.
constexpr Duration kLongestWait = std::chrono::milliseconds(500);

class Stream final : public Reactor, private OpenCalls::Member {
 public:
  Stream(const Endpoint& endpoint, grpc::CallbackServerContext& context, OpenCalls& calls)
      : endpoint_(endpoint),
        context_(context),
        calls_(calls),
        origin_(origin_of(endpoint, context)),
        collector_(endpoint.route.collect != nullptr ? endpoint.route.collect() : nullptr) {
    if (const Status refusal = check_caller(endpoint, context, calls.join(*this)); !refusal.ok()) {
      record_refusal(endpoint, refusal);
      stop(refusal);
    } else if (!collector_) {
      StartSendInitialMetadata();  // A client may wait for the headers before it sends anything.
    }
    advance(Lock(mutex_));
  }

  void OnReadDone(bool ok) override {
    Lock lock(mutex_);
    reading_ = false;
    all_read_ = !ok;
    if (!ok || end_) return advance(std::move(lock));
    const size_t bytes = incoming_.Length();
    entering_ = &window_.emplace_back(*this, incoming_, bytes);
    enter(std::move(lock), calls_.admit_message(bytes, entering_->share));
  }

  void OnWriteDone(bool ok) override {
    Lock lock(mutex_);
    end_waiting();
    writing_ = false;
    outgoing_.Clear();
    drop_first();
    if (!ok) stop(cancelled());
    advance(std::move(lock));
  }

  void OnCancel() override {
    Lock lock(mutex_);
    stop(cancelled());
    advance(std::move(lock));
  }

  void OnDone() override {
    Lock(mutex_).unlock();  // The thread that called `Finish` may not have let go yet.
    calls_.leave(*this);
    delete this;
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Slot final : Exchange {
    Slot(Stream& stream, grpc::ByteBuffer& request, size_t request_bytes)
        : Exchange(stream.endpoint_, stream.origin_, request),
          stream(stream),
          open(stream.endpoint_.gateway.open_call()),
          share(stream.calls_.budget()),
          bytes(static_cast<int64_t>(request_bytes)) {}

    void on_end() override { stream.on_end(*this); }

    // Does the books of its last end.
    void settle() {
      record();
      if (status().ok()) share.add(static_cast<int64_t>(outcome().bytes.Length()));
    }

    Stream& stream;
    Gateway::OpenCall open;  // A shutdown waits for requests, and so not for an idle stream.
    ByteBudget::Share share;
    int64_t bytes;  // Its part of the window.
    CallHandle handle;
    bool ended = false;
  };

  static Status cancelled() { return {Code::kCancelled, "the caller cancelled the stream"}; }

  // Offers `entering_` to the engine, unless there is a `refusal`.
  void enter(Lock lock, Status refusal = {}) {
    Slot& slot = *entering_;
    if (end_) refusal = cancelled();
    const uint64_t vacancies = endpoint_.gateway.vacancies().count();
    lock.unlock();
    CallHandle handle;
    if (refusal.ok()) {
      handle = slot.start();
    } else {
      slot.refuse(refusal);
    }
    lock.lock();

    if (refusal.ok() && slot.ended && slot.status().code == Code::kResourceExhausted) {
      slot.ended = false;
      return wait_for_room(slot.model(), vacancies);
    }
    if (slot.ended) slot.settle();
    slot.bytes = std::max(slot.bytes, handle.held_bytes());
    window_bytes_ += slot.bytes;
    if (end_) unwanted_.push_back(handle);
    slot.handle = std::move(handle);
    entering_ = nullptr;
    advance(std::move(lock));
  }

  // Whoever stops the timer may go on in its place, so the stream is entered once, and is alive then.
  void wait_for_room(const ModelInfo* model, uint64_t vacancies) {
    const auto events = grpc_event_engine::experimental::GetDefaultEventEngine();
    const auto retry = [this] { enter(Lock(mutex_)); };
    endpoint_.gateway.vacancies().wait(
        model, vacancies,
        [events = std::weak_ptr(events), retry, timer = events->RunAfter(kLongestWait, retry)] {
          const auto alive = events.lock();
          if (!alive || !alive->Cancel(timer)) return false;
          alive->Run(retry);
          return true;
        });
  }

  void on_overdue() override { context_.TryCancel(); }

  void on_end(Slot& slot) {
    Lock lock(mutex_);
    slot.ended = true;
    if (&slot == entering_) return;  // `enter` sees to it.
    slot.settle();
    advance(std::move(lock));
  }

  // Does whatever can be done now. The stream may be gone once the lock is, so this comes last in its caller.
  void advance(Lock lock) {
    while (!writing_ && !window_.empty() && window_.front().ended && &window_.front() != entering_) {
      if (!end_) deliver(window_.front());
      if (!writing_) drop_first();
    }
    if (window_.empty() && (end_ || all_read_)) {
      if (!std::exchange(finished_, true)) finish();
    } else if (!end_ && !all_read_ && !reading_ && entering_ == nullptr && has_room()) {
      reading_ = true;
      StartRead(&incoming_);
    }
    const std::vector<CallHandle> unwanted = std::exchange(unwanted_, {});
    lock.unlock();
    for (const CallHandle& handle : unwanted) handle.cancel();
  }

  bool has_room() const {
    return window_.empty() ||
           (window_.size() < kWindowRequests && window_bytes_ < kWindowBytes && !calls_.budget().half_used());
  }

  void deliver(const Slot& slot) try {
    const Status& status = slot.status();
    if (status.ok() && collector_) {
      collector_->add(slot);
    } else if (status.ok()) {
      write(slot.outcome());
    } else if (endpoint_.route.report_failure != nullptr && status.code != Code::kUnavailable &&
               status.code != Code::kResourceExhausted) {
      write(endpoint_.route.report_failure(slot.request(), status));
    } else {
      throw Error(status.code, status.message);
    }
  } catch (...) {
    const Status failure = current_status();
    stop({failure.code, text("message {} of the stream: {}", delivered_, failure.message)});
  }

  void write(const Answer& answer) {
    outgoing_ = answer.bytes;
    writing_ = true;
    begin_waiting();
    StartWrite(&outgoing_);
  }

  void drop_first() {
    window_bytes_ -= window_.front().bytes;
    window_.pop_front();
    ++delivered_;
  }

  // Nothing more is read or sent. The stream ends when its last exchange has.
  void stop(Status reason) {
    if (end_) return;
    end_ = std::move(reason);
    for (const Slot& slot : window_) unwanted_.push_back(slot.handle);
  }

  // Only `advance` may call this: gRPC aborts if a stream ends twice, and a cancellation can come at any
  // time.
  void finish() {
    if (collector_ && !end_) {
      try {
        const Answer answer = collector_->conclude();
        add_headers(answer, context_);
        outgoing_ = answer.bytes;
        begin_waiting();
        StartWriteAndFinish(&outgoing_, {}, grpc::Status::OK);
        return;
      } catch (...) {
        end_ = current_status();
      }
    }
    Finish(endpoint_.to_grpc(end_.value_or(Status{})));
  }

  const Endpoint& endpoint_;
  grpc::CallbackServerContext& context_;
  OpenCalls& calls_;
  const Origin origin_;
  const std::unique_ptr<Collector> collector_;

  // Guards the rest. gRPC runs no reaction inside a call of ours, but the engine does, so only gRPC is called
  // with it held.
  std::mutex mutex_;
  std::deque<Slot> window_;
  int64_t window_bytes_ = 0;
  Slot* entering_ = nullptr;  // The last of the window, until the engine has taken it or refused it for good.
  int64_t delivered_ = 0;
  std::vector<CallHandle> unwanted_;  // To cancel, once the lock is free.
  std::optional<Status> end_;         // Why the stream ends early.
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;  // The answer to the first of the window.
  bool reading_ = false;
  bool writing_ = false;
  bool all_read_ = false;
  bool finished_ = false;
};

}  // namespace

Reactor* begin_stream(const Endpoint& endpoint, grpc::CallbackServerContext& context, OpenCalls& calls) {
  return new Stream(endpoint, context, calls);
}

}  // namespace fuseline::rpc
