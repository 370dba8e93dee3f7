#include "bench/serve_load.h"

#include <sys/prctl.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <thread>

#include "base/thread_pool.h"

namespace fuseline {
namespace {

constexpr std::chrono::seconds kPatience(60);
constexpr std::chrono::microseconds kLongestWake(300);
// At a fixed rate, a connection's next call waits while this many are open, which bounds the memory.
constexpr size_t kMostOpenCalls = 4096;

TimePoint time_now() { return Clock::real().now(); }

struct Window {
  TimePoint begin;
  TimePoint end;
};

// A connection, and the thread that takes its replies.
class Sender {
 public:
  Sender(const std::string& target, const Workload& workload, size_t first_payload)
      : connection_(target), workload_(workload), next_payload_(first_payload) {}

  ~Sender() { stop(time_now()); }
  Sender(const Sender&) = delete;
  Sender& operator=(const Sender&) = delete;

  void start(Window window, bool closed_loop) {
    thread_ = std::thread([this, window, closed_loop] { take_replies(window, closed_loop); });
  }

  bool wait_for_room(TimePoint deadline) {
    std::unique_lock lock(mutex_);
    return call_ended_.wait_until(lock, deadline, [this] { return open_.size() < kMostOpenCalls; });
  }

  void send(TimePoint due) {
    std::unique_lock lock(mutex_);
    OpenCall& call = open_.emplace_front();
    call.place = open_.begin();
    call.due = due;
    call.payload = &workload_.payloads[next_payload_++ % workload_.payloads.size()];
    lock.unlock();
    call.reader =
        connection_.stub().PrepareUnaryCall(&call.context, workload_.method, call.payload->bytes, &queue_);
    call.reader->StartCall();
    call.reader->Finish(&call.reply, &call.status, &call);
  }

  // Waits for the open calls, and cancels those that outlast `deadline`.
  const LoadResult& stop(TimePoint deadline) {
    if (!thread_.joinable()) return result_;
    std::unique_lock lock(mutex_);
    while (!call_ended_.wait_until(lock, deadline, [this] { return open_.empty(); })) {
      for (OpenCall& call : open_) call.context.TryCancel();
      deadline = time_now() + std::chrono::seconds(1);
    }
    lock.unlock();
    queue_.Shutdown();
    thread_.join();
    return result_;
  }

 private:
  struct OpenCall {
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
    grpc::ByteBuffer reply;
    grpc::Status status;
    const Payload* payload = nullptr;
    TimePoint due;
    std::list<OpenCall>::iterator place;
  };

  void take_replies(Window window, bool closed_loop) {
    set_thread_name("load");
    void* tag = nullptr;
    bool ok = false;
    while (queue_.Next(&tag, &ok)) {
      const TimePoint ended = time_now();
      const OpenCall& call = *static_cast<OpenCall*>(tag);
      if (ended >= window.begin) record(call, ended, window);
      if (closed_loop && ended < window.end) send(ended);

      std::list<OpenCall> done;  // Destroyed after the lock is released.
      const std::scoped_lock lock(mutex_);
      done.splice(done.end(), open_, call.place);
      if (open_.empty() || open_.size() + 1 == kMostOpenCalls) call_ended_.notify_all();
    }
  }

  void record(const OpenCall& call, TimePoint ended, Window window) {
    if (call.status.ok()) {
      result_.latencies.push_back(ended - call.due);
      if (ended >= window.end) return;
      ++result_.calls;
      result_.inputs += call.payload->inputs;
      result_.tokens += call.payload->tokens;
    } else if (call.status.error_code() == grpc::RESOURCE_EXHAUSTED) {
      ++result_.refused;
    } else if (result_.failed++ == 0) {
      result_.first_failure = call.status.error_message();
    }
  }

  Connection connection_;
  const Workload& workload_;
  grpc::CompletionQueue queue_;
  LoadResult result_;  // The thread's, until it is joined.

  std::mutex mutex_;
  std::condition_variable call_ended_;
  std::list<OpenCall> open_;
  size_t next_payload_;
  std::thread thread_;
};

// A thread for each connection, since starting a call takes tens of microseconds.
void send_at_rate(std::deque<Sender>& senders, int rate, TimePoint begin, TimePoint end) {
  // Waking late would count against the server, so a thread wakes early, for at most an eighth of its time.
  const Duration early =
      std::min<Duration>(kLongestWake, Duration(std::chrono::seconds(senders.size())) / rate / 8);
  std::vector<std::jthread> pacers;
  pacers.reserve(senders.size());
  for (size_t first = 0; first < senders.size(); ++first) {
    pacers.emplace_back([&senders, rate, begin, end, early, first] {
      set_thread_name("pace");
      prctl(PR_SET_TIMERSLACK, 1);  // By default Linux may add 50 µs to a sleep.
      for (size_t index = first;; index += senders.size()) {
        const std::chrono::duration<double> offset(static_cast<double>(index) / rate);
        const TimePoint due = begin + std::chrono::duration_cast<Duration>(offset);
        if (due >= end || time_now() >= end || !senders[first].wait_for_room(end)) return;
        std::this_thread::sleep_until(due - early);
        while (time_now() < due) std::this_thread::yield();
        senders[first].send(due);
      }
    });
  }
}

void merge(const LoadResult& part, LoadResult& total) {
  total.calls += part.calls;
  total.inputs += part.inputs;
  total.tokens += part.tokens;
  total.latencies.insert(total.latencies.end(), part.latencies.begin(), part.latencies.end());
  total.refused += part.refused;
  total.failed += part.failed;
  if (total.first_failure.empty()) total.first_failure = part.first_failure;
}

}  // namespace

LoadResult run_load(const std::string& target, const Workload& workload, const Load& load) {
  std::deque<Sender> senders;
  for (int i = 0; i < load.connections; ++i) {
    senders.emplace_back(target, workload, workload.payloads.size() * i / load.connections);
  }
  const TimePoint begin = time_now();
  const Window window{begin + load.warm_up, begin + load.warm_up + load.duration};
  for (Sender& sender : senders) sender.start(window, load.rate == 0);

  for (int i = 0; i < load.concurrency; ++i) senders[i % load.connections].send(time_now());
  if (load.rate > 0) send_at_rate(senders, load.rate, begin, window.end);

  LoadResult result;
  for (Sender& sender : senders) merge(sender.stop(window.end + kPatience), result);
  std::ranges::sort(result.latencies);
  return result;
}

}  // namespace fuseline
