#include "bench/serve_load.h"

#include <sys/prctl.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/thread_pool.h"

namespace fuseline::driver {
namespace {

constexpr std::chrono::seconds kPatience(60);
constexpr std::chrono::microseconds kLongestWake(300);
// At a fixed rate, a client's next call waits while this many are open, which bounds the memory.
constexpr size_t kMostOpenCalls = 4096;

TimePoint time_now() { return Clock::real().now(); }

struct Window {
  TimePoint begin;
  TimePoint end;
};

// One client, and the books of its calls.
class Sender {
 public:
  Sender(const Target& target, const Workload& workload, size_t first_payload)
      : workload_(workload), next_payload_(first_payload), client_(connect(target)) {}

  ~Sender() { stop(time_now()); }
  Sender(const Sender&) = delete;
  Sender& operator=(const Sender&) = delete;

  void plan(Window window, bool closed_loop) {
    window_ = window;
    closed_loop_ = closed_loop;
  }

  bool wait_for_room(TimePoint deadline) {
    std::unique_lock lock(mutex_);
    return call_ended_.wait_until(lock, deadline, [this] { return open_ < kMostOpenCalls; });
  }

  void send(TimePoint due) {
    std::unique_lock lock(mutex_);
    ++open_;
    const Payload& payload = workload_.payloads[next_payload_++ % workload_.payloads.size()];
    lock.unlock();
    client_->start(payload, nullptr,
                   [this, &payload, due](const Status& status) { end(payload, due, status); });
  }

  // Waits for the open calls, and cancels those that outlast `deadline`.
  const LoadResult& stop(TimePoint deadline) {
    std::unique_lock lock(mutex_);
    while (!call_ended_.wait_until(lock, deadline, [this] { return open_ == 0; })) {
      lock.unlock();
      client_->cancel_all();
      lock.lock();
      deadline = time_now() + std::chrono::seconds(1);
    }
    result_.connections = client_->connections();
    return result_;
  }

 private:
  void end(const Payload& payload, TimePoint due, const Status& status) {
    const TimePoint ended = time_now();
    if (closed_loop_ && ended < window_.end) send(ended);

    const std::scoped_lock lock(mutex_);
    if (ended >= window_.begin) record(payload, ended - due, ended < window_.end, status);
    --open_;
    if (open_ == 0 || open_ + 1 == kMostOpenCalls) call_ended_.notify_all();
  }

  void record(const Payload& payload, Duration latency, bool in_time, const Status& status) {
    if (status.ok()) {
      result_.latencies.push_back(latency);
      if (!in_time) return;
      ++result_.calls;
      result_.inputs += payload.inputs;
      result_.tokens += payload.tokens;
    } else if (status.code == Code::kResourceExhausted) {
      ++result_.refused;
    } else if (result_.failed++ == 0) {
      result_.first_failure = status.message;
    }
  }

  const Workload& workload_;
  Window window_;
  bool closed_loop_ = false;

  std::mutex mutex_;
  std::condition_variable call_ended_;
  size_t open_ = 0;
  size_t next_payload_;
  LoadResult result_;
  std::unique_ptr<Client> client_;
};

// A thread for each client, since starting a call takes tens of microseconds.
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
  total.connections += part.connections;
  total.calls += part.calls;
  total.inputs += part.inputs;
  total.tokens += part.tokens;
  total.latencies.insert(total.latencies.end(), part.latencies.begin(), part.latencies.end());
  total.refused += part.refused;
  total.failed += part.failed;
  if (total.first_failure.empty()) total.first_failure = part.first_failure;
}

}  // namespace

LoadResult run_load(const Target& target, const Workload& workload, const Load& load) {
  std::deque<Sender> senders;
  for (int i = 0; i < load.clients; ++i) {
    senders.emplace_back(target, workload, workload.payloads.size() * i / load.clients);
  }
  const TimePoint begin = time_now();
  const Window window{begin + load.warm_up, begin + load.warm_up + load.duration};
  for (Sender& sender : senders) sender.plan(window, load.rate == 0);

  for (int i = 0; i < load.concurrency; ++i) senders[i % load.clients].send(time_now());
  if (load.rate > 0) send_at_rate(senders, load.rate, begin, window.end);

  LoadResult result;
  for (Sender& sender : senders) merge(sender.stop(window.end + kPatience), result);
  std::ranges::sort(result.latencies);
  return result;
}

}  // namespace fuseline::driver
