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

// How long a request that found the queue full waits before it tries again. The pause doubles.
constexpr Duration kFirstPause = std::chrono::milliseconds(1);
constexpr Duration kLongestPause = std::chrono::milliseconds(32);

class Stream final : public StreamReactor {
 public:
  Stream(const Endpoint& endpoint, grpc::CallbackServerContext& context)
      : endpoint_(endpoint),
        context_(context),
        origin_(origin_of(endpoint, context)),
        collector_(endpoint.route.collect != nullptr ? endpoint.route.collect() : nullptr) {
    if (const Status key = check_key(endpoint, context); !key.ok()) {
      endpoint.gateway.record(endpoint.service.protocol, endpoint.route.counted_as.value(), {.status = key},
                              0);
      stop(key);
    } else if (!collector_) {
      StartSendInitialMetadata();  // A client may wait for the headers before it sends anything.
    }
    advance(Lock(mutex_));
  }

  void OnReadDone(bool ok) override {
    Lock lock(mutex_);
    reading_ = false;
    all_read_ = !ok;
    if (ok && !end_) {
      entering_ = &window_.emplace_back(*this, incoming_, incoming_.Length());
      enter(std::move(lock), kFirstPause);
    } else {
      advance(std::move(lock));
    }
  }

  void OnWriteDone(bool ok) override {
    Lock lock(mutex_);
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
    delete this;
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Slot final : Exchange {
    Slot(Stream& stream, grpc::ByteBuffer& request, size_t request_bytes)
        : Exchange(stream.endpoint_, stream.origin_, request),
          stream(stream),
          open(stream.endpoint_.gateway.open_call()),
          bytes(static_cast<int64_t>(request_bytes)) {}

    void on_end() override { stream.on_end(*this); }

    Stream& stream;
    Gateway::OpenCall open;  // A shutdown waits for requests, and so not for an idle stream.
    int64_t bytes;           // Its part of the window.
    CallHandle handle;
    bool ended = false;
  };

  static Status cancelled() { return {Code::kCancelled, "the caller cancelled the stream"}; }

  // Offers `entering_` to the engine.
  void enter(Lock lock, Duration pause) {
    Slot& slot = *entering_;
    const bool wanted = !end_;
    lock.unlock();
    CallHandle handle;
    if (wanted) {
      handle = slot.start();
    } else {
      slot.refuse(cancelled());
    }
    lock.lock();

    if (slot.ended && slot.status().code == Code::kResourceExhausted) {
      slot.ended = false;
      grpc_event_engine::experimental::GetDefaultEventEngine()->RunAfter(
          pause, [this, pause] { enter(Lock(mutex_), std::min(2 * pause, kLongestPause)); });
      return;
    }
    if (slot.ended) slot.record();
    slot.bytes = std::max(slot.bytes, handle.held_bytes());
    window_bytes_ += slot.bytes;
    if (end_) unwanted_.push_back(handle);
    slot.handle = std::move(handle);
    entering_ = nullptr;
    advance(std::move(lock));
  }

  void on_end(Slot& slot) {
    Lock lock(mutex_);
    slot.ended = true;
    if (&slot == entering_) return;  // `enter` sees to it.
    slot.record();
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
    } else if (!end_ && !all_read_ && !reading_ && entering_ == nullptr && window_.size() < kWindowRequests &&
               window_bytes_ < kWindowBytes) {
      reading_ = true;
      StartRead(&incoming_);
    }
    const std::vector<CallHandle> unwanted = std::exchange(unwanted_, {});
    lock.unlock();
    for (const CallHandle& handle : unwanted) handle.cancel();
  }

  void deliver(const Slot& slot) try {
    const Status& status = slot.status();
    if (status.ok() && collector_) {
      collector_->add(slot);
    } else if (status.ok()) {
      write(slot.outcome());
    } else if (endpoint_.route.report_failure != nullptr && status.code != Code::kUnavailable) {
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

StreamReactor* begin_stream(const Endpoint& endpoint, grpc::CallbackServerContext& context) {
  return new Stream(endpoint, context);
}

}  // namespace fuseline::rpc
