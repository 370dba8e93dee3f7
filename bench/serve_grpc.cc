#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <chrono>
#include <list>
#include <mutex>
#include <thread>

#include "base/thread_pool.h"
#include "bench/serve_client.h"

namespace fuseline::driver {
namespace {

std::shared_ptr<grpc::Channel> open_channel(const Target& target) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // Or all channels would share one connection.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);  // A retry would hide a failure, and costs on every call.
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
  const auto credentials = target.tls ? grpc::SslCredentials({.pem_root_certs = target.authorities,
                                                              .pem_private_key = target.private_key,
                                                              .pem_cert_chain = target.certificate})
                                      : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel(target.address(), credentials, arguments);
}

// Without a copy.
grpc::ByteBuffer view_of(std::string_view bytes) {
  const grpc::Slice slice(bytes.data(), bytes.size(), grpc::Slice::STATIC_SLICE);
  return {&slice, 1};
}

class GrpcClient final : public Client {
 public:
  explicit GrpcClient(const Target& target) : Client(target), stub_(open_channel(target)) {
    await_connection();
    thread_ = std::thread([this] { take_replies(); });
  }

  ~GrpcClient() override {
    queue_.Shutdown();
    thread_.join();
  }

  void start(const Payload& payload, std::vector<std::string>* replies, Done done) override {
    std::unique_lock lock(mutex_);
    OpenCall& call = open_.emplace_front(*this, payload, replies, std::move(done));
    call.place = open_.begin();
    lock.unlock();
    if (!target().api_key.empty()) call.context.AddMetadata("authorization", "Bearer " + target().api_key);
    if (!target().model.empty()) call.context.AddMetadata("x-model", target().model);

    if (payload.messages.size() > 1) {
      stub_.PrepareBidiStreamingCall(&call.context, payload.method, {}, &call);
      call.OnWriteDone(true);
      call.StartRead(&call.reply);
      call.StartCall();
    } else {
      call.reader =
          stub_.PrepareUnaryCall(&call.context, payload.method, view_of(payload.messages.at(0)), &queue_);
      call.reader->StartCall();
      call.reader->Finish(&call.reply, &call.status, &call);
    }
  }

  void cancel_all() override {
    const std::scoped_lock lock(mutex_);
    for (OpenCall& call : open_) call.context.TryCancel();
  }

  int connections() const override { return 1; }

 private:
  // A stream ends through the reactor. A unary call ends through the queue, which costs less.
  struct OpenCall final : grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> {
    OpenCall(GrpcClient& owner, const Payload& sent, std::vector<std::string>* kept, Done on_end)
        : client(owner), payload(sent), replies(kept), done(std::move(on_end)) {}

    void OnWriteDone(bool ok) override {
      if (!ok || written == payload.messages.size()) return;
      request = view_of(payload.messages[written++]);
      const bool last = written == payload.messages.size();
      StartWrite(&request, last ? grpc::WriteOptions().set_last_message() : grpc::WriteOptions());
    }

    void OnReadDone(bool ok) override {
      if (!ok) return;
      take_reply();
      StartRead(&reply);
    }

    void OnDone(const grpc::Status& result) override {
      status = result;
      client.end(*this);
    }

    void take_reply() {
      ++read;
      grpc::Slice bytes;
      if (replies != nullptr && reply.DumpToSingleSlice(&bytes).ok())
        replies->emplace_back(bytes.begin(), bytes.end());
    }

    Status outcome() const {
      if (status.ok() && read == payload.messages.size()) return {};
      if (status.ok())
        return {Code::kUnavailable, text("{} messages got {} replies", payload.messages.size(), read)};
      const bool full = status.error_code() == grpc::RESOURCE_EXHAUSTED;
      const bool absent = status.error_code() == grpc::UNIMPLEMENTED && status.error_message().empty();
      return {full ? Code::kResourceExhausted : Code::kUnavailable,
              absent ? "it has no such method; give its --protocol" : status.error_message()};
    }

    GrpcClient& client;
    const Payload& payload;
    std::vector<std::string>* replies;
    Done done;
    std::list<OpenCall>::iterator place;

    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
    grpc::ByteBuffer request;
    grpc::ByteBuffer reply;
    grpc::Status status;
    size_t written = 0;
    size_t read = 0;
  };

  // Not every server has the health service, but any answer will do.
  void await_connection() {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(20));
    grpc::ByteBuffer reply;
    grpc::Status status;
    const auto reader = stub_.PrepareUnaryCall(&context, kHealthCheck, view_of(""), &queue_);
    reader->StartCall();
    reader->Finish(&reply, &status, nullptr);
    void* tag = nullptr;
    bool ok = false;
    queue_.Next(&tag, &ok);
    if (status.error_code() == grpc::UNAVAILABLE || status.error_code() == grpc::DEADLINE_EXCEEDED) {
      fail_to_connect(status.error_message());
    }
  }

  void take_replies() {
    set_thread_name("load");
    void* tag = nullptr;
    bool ok = false;
    while (queue_.Next(&tag, &ok)) {
      OpenCall& call = *static_cast<OpenCall*>(tag);
      if (call.status.ok()) call.take_reply();
      end(call);
    }
  }

  void end(OpenCall& call) {
    std::list<OpenCall> ended;
    {
      const std::scoped_lock lock(mutex_);
      ended.splice(ended.end(), open_, call.place);
    }
    call.done(call.outcome());  // The last use of `this`, which may now be destroyed.
  }

  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;
  std::mutex mutex_;
  std::list<OpenCall> open_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Client> connect_grpc(const Target& target) { return std::make_unique<GrpcClient>(target); }

}  // namespace fuseline::driver
