#include "server/grpc/transport.h"

#include <grpc/event_engine/event_engine.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "server/address.h"

namespace fuseline::rpc {
namespace {

// The last of that name, or empty. It lasts as long as the call.
std::string_view metadata(const grpc::CallbackServerContext& context, const grpc::string_ref& name) {
  const auto [first, end] = context.client_metadata().equal_range(name);
  if (first == end) return {};
  const grpc::string_ref& value = std::prev(end)->second;
  return {value.data(), value.size()};
}

// On the wire a unary call is a stream of one message each way. Served as one, it is seen when its headers
// come: it can be refused before its request is taken in, and ended if that never arrives. A method that
// streams its responses differs only in the pieces that go before the last.
class UnaryCall final : public Reactor, private OpenCalls::Member {
 public:
  UnaryCall(const Endpoint& endpoint, grpc::CallbackServerContext& context, OpenCalls& calls)
      : endpoint_(endpoint), context_(context), calls_(calls), share_(calls.budget()) {
    if (const Status refusal = check_caller(endpoint, context, calls.join(*this)); !refusal.ok()) {
      refuse(refusal);
      return;
    }
    begin_waiting();
    StartRead(&request_);
  }

  void OnReadDone(bool ok) override {
    end_waiting();
    if (decided_.test_and_set()) return;
    if (!ok) {
      return refuse(context_.IsCancelled() ? Status{Code::kCancelled, "the caller cancelled the call"}
                                           : Status{Code::kInvalidArgument, "the call has no request"});
    }
    if (const Status room = calls_.admit_message(request_.Length(), share_); !room.ok()) return refuse(room);
    open_ = endpoint_.gateway.open_call();
    CallHandle handle = work_.emplace(*this).start();
    std::unique_lock lock(mutex_);
    handle_ = std::move(handle);
    if (!cancelled_) return;
    lock.unlock();
    handle_.cancel();
  }

  // Of a piece. If it failed, `OnCancel` hears of that.
  void OnWriteDone(bool /*ok*/) override {
    end_waiting();
    piece_.Clear();
    send_pieces();
  }

  void OnCancel() override {
    std::unique_lock lock(mutex_);
    cancelled_ = true;
    const CallHandle handle = handle_;
    lock.unlock();
    handle.cancel();
  }

  // gRPC calls it once every other reaction has returned.
  void OnDone() override {
    calls_.leave(*this);
    delete this;
  }

 private:
  struct Work final : Exchange {
    explicit Work(UnaryCall& call)
        : Exchange(call.endpoint_, origin_of(call.endpoint_, call.context_), call.request_), call(call) {}

    void on_end() override { call.on_end(); }
    void on_piece() override { call.on_piece(); }

    UnaryCall& call;
  };

  // The thread feeds a device, so another makes and sends the message.
  void on_piece() {
    std::unique_lock lock(mutex_);
    has_piece_ = true;
    if (std::exchange(sending_, true)) return;
    lock.unlock();
    grpc_event_engine::experimental::GetDefaultEventEngine()->Run([this] { send_pieces(); });
  }

  // For whoever set `sending_`, which keeps the call from finishing.
  void send_pieces() {
    std::unique_lock lock(mutex_);
    while (!ended_ && std::exchange(has_piece_, false)) {
      lock.unlock();
      if (write_piece()) return;
      lock.lock();
    }
    sending_ = false;
    if (!ended_) return;
    lock.unlock();
    reply();
  }

  // Whether `OnWriteDone` will follow.
  bool write_piece() try {
    std::optional<Answer> piece = work_->take_piece();
    if (!piece) return false;
    piece_.Swap(&piece->bytes);
    begin_waiting();
    StartWrite(&piece_);
    return true;
  } catch (...) {
    context_.TryCancel();  // A stream that lacks a piece must not end well.
    return false;
  }

  void on_end() {
    work_->record();
    std::unique_lock lock(mutex_);
    ended_ = true;
    if (sending_) return;
    lock.unlock();
    reply();
  }

  void reply() {
    if (!work_->status().ok()) return Finish(endpoint_.to_grpc(work_->status()));
    const Answer& answer = work_->outcome();
    add_headers(answer, context_);
    share_.add(static_cast<int64_t>(answer.bytes.Length()));
    begin_waiting();
    StartWriteAndFinish(&answer.bytes, {}, grpc::Status::OK);
  }

  void refuse(const Status& reason) {
    record_refusal(endpoint_, reason);
    Finish(endpoint_.to_grpc(reason));
  }

  void on_overdue() override {
    end_waiting();
    if (decided_.test_and_set()) return context_.TryCancel();  // A status would wait behind the unread reply.
    refuse({Code::kDeadlineExceeded,
            text("the request did not arrive within {} s; send it faster, or raise --grpc-idle-timeout",
                 to_seconds(calls_.limits().grpc_idle_timeout))});
  }

  const Endpoint& endpoint_;
  grpc::CallbackServerContext& context_;
  OpenCalls& calls_;
  ByteBudget::Share share_;
  Gateway::OpenCall open_;
  grpc::ByteBuffer request_;
  std::atomic_flag decided_;  // Whether the request came in time.
  std::optional<Work> work_;

  grpc::ByteBuffer piece_;  // That is being written.

  std::mutex mutex_;  // Guards the rest. A cancellation may come while the call starts.
  CallHandle handle_;
  bool cancelled_ = false;
  bool has_piece_ = false;
  bool sending_ = false;  // A piece is being made or written.
  bool ended_ = false;
};

}  // namespace

Reactor* begin_unary(const Endpoint& endpoint, grpc::CallbackServerContext& context, OpenCalls& calls) {
  return new UnaryCall(endpoint, context, calls);
}

Origin origin_of(const Endpoint& endpoint, const grpc::CallbackServerContext& context) {
  const std::string& header = endpoint.gateway.options().limits.caller_header;
  const std::string_view name = header.empty() ? "" : metadata(context, header);
  const auto left = context.deadline() - std::chrono::system_clock::now();
  return {.caller = name.empty() ? std::hash<std::string>()(context.peer()) : caller_named(name),
          .deadline = left > std::chrono::years(10) ? kNoDeadline : Clock::real().now() + left,
          .model = endpoint.service.protocol == Protocol::kTeiGrpc ? metadata(context, "x-model") : ""};
}

Status check_caller(const Endpoint& endpoint, const grpc::CallbackServerContext& context,
                    const Status& place) {
  if (!endpoint.route.needs_key) return {};
  // Looking at the metadata makes gRPC index all of it.
  if (endpoint.gateway.options().api_key.empty()) return place;
  const Status key = endpoint.gateway.check_key(metadata(context, "authorization"));
  return key.ok() ? place : key;
}

void record_refusal(const Endpoint& endpoint, const Status& reason) {
  if (const std::optional<Method> method = endpoint.route.counted_as) {
    endpoint.gateway.record(endpoint.service.protocol, *method, {.status = reason}, 0);
  }
}

void add_headers(const Answer& answer, grpc::CallbackServerContext& context) {
  for (const auto& [name, value] : answer.headers) context.AddInitialMetadata(std::string(name), value);
}

}  // namespace fuseline::rpc
