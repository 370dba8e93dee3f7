#include "kernels/check/isolation.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <map>
#include <optional>
#include <sstream>
#include <system_error>

#include "base/status.h"

namespace fuseline::check {
namespace {

using SteadyClock = std::chrono::steady_clock;

// A record is its kind, then each field with a separator after it, and a zero byte.
constexpr char kSeparator = '\x1f';

[[noreturn]] void fail_to(std::string_view action) {
  fail(Code::kResourceExhausted, "cannot {}: {}", action, std::generic_category().message(errno));
}

class Child {
 public:
  explicit Child(const std::function<void(Channel&)>& work) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_to("open a pipe");
    pipe_ = ends[0];
    pid_ = fork();
    if (pid_ == 0) {
      close(pipe_);
      live(work, ends[1]);
    }
    close(ends[1]);
    if (pid_ > 0) return;
    close(pipe_);
    fail_to("start a process");
  }

  ~Child() {
    if (pid_ > 0 && kill(pid_, SIGKILL) == 0) join();
    close(pipe_);
  }

  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  // Whether there is more to read, or the end, within the time. -1 waits for ever.
  bool has_news(int milliseconds) const {
    pollfd wanted{.fd = pipe_, .events = POLLIN};
    return TEMP_FAILURE_RETRY(poll(&wanted, 1, milliseconds)) != 0;
  }

  // Empty at the end.
  std::string read() const {
    std::string bytes(1 << 16, 0);
    bytes.resize(std::max<ssize_t>(0, TEMP_FAILURE_RETRY(::read(pipe_, bytes.data(), bytes.size()))));
    return bytes;
  }

  // How it ended, or nothing if it ended well.
  std::string join() {
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
    pid_ = 0;
    if (WIFSIGNALED(status)) return text("it crashed: {}", strsignal(WTERMSIG(status)));
    return WEXITSTATUS(status) == 0 ? "" : text("it ended with status {}", WEXITSTATUS(status));
  }

 private:
  [[noreturn]] static void live(const std::function<void(Channel&)>& work, int pipe) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Channel channel(pipe);
    try {
      work(channel);
    } catch (...) {
      channel.abandon();
    }
    _exit(0);
  }

  int pipe_ = -1;
  pid_t pid_ = 0;
};

// What the parent has heard.
struct Listener {
  const Isolated& job;
  std::string unread;
  std::map<Message, SteadyClock::time_point> watched;  // With their starts.
  std::optional<Status> error;

  void take(const std::string& bytes) {
    unread += bytes;
    for (size_t end = 0; (end = unread.find('\0')) != std::string::npos; unread.erase(0, end + 1)) {
      Message message;
      std::istringstream fields(unread.substr(1, end - 1));
      for (std::string field; std::getline(fields, field, kSeparator);) message.push_back(field);
      if (unread.front() == 'M') job.hear(message);
      if (unread.front() == '(') watched[message] = SteadyClock::now();
      if (unread.front() == ')') watched.erase(message);
      if (unread.front() == 'E') error = {static_cast<Code>(std::stoi(message.at(0))), message.at(1)};
    }
  }

  // Milliseconds until the oldest watched work has had its time; -1 if there is none.
  int patience() const {
    if (watched.empty()) return -1;
    auto oldest = SteadyClock::time_point::max();
    for (const auto& [label, start] : watched) oldest = std::min(oldest, start);
    return std::max(
        0, static_cast<int>((oldest + job.limit - SteadyClock::now()) / std::chrono::milliseconds(1)));
  }

  Mishap mishap(std::string what) const {
    Mishap mishap{.what = std::move(what)};
    for (const auto& [label, start] : watched) mishap.suspects.push_back(label);
    return mishap;
  }
};

std::string record_of(char kind, const Message& message) {
  std::string record(1, kind);
  for (const std::string& field : message) record += field + kSeparator;
  return record + '\0';
}

void write_all(int pipe, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(pipe, bytes.data(), bytes.size()));
    if (count < 0) _exit(1);  // The parent has gone.
    bytes.remove_prefix(count);
  }
}

}  // namespace

void Channel::write(char kind, const Message& message) {
  const std::lock_guard lock(mutex_);
  write_all(pipe_, record_of(kind, message));
}

void Channel::watch(const Message& label, const std::function<void()>& work) {
  write('(', label);
  try {
    work();
  } catch (...) {
    if (current_status().code != Code::kUnsupported) abandon();
    write(')', label);
    throw;
  }
  write(')', label);
}

// It keeps the lock, so no other thread can report what the same fault does to it.
void Channel::abandon() {
  const Status status = current_status();
  const std::lock_guard lock(mutex_);
  write_all(pipe_, record_of('E', {std::to_string(static_cast<int>(status.code)), status.message}));
  _exit(1);
}

Mishap run_isolated(const Isolated& job) {
  Child child(job.work);
  Listener listener{job};
  while (true) {
    if (!child.has_news(listener.patience()))
      return listener.mishap(text("it hung: no answer in {:g} s", job.limit.count()));
    const std::string bytes = child.read();
    if (bytes.empty()) break;
    listener.take(bytes);
  }
  const std::string ending = child.join();
  if (!listener.watched.empty()) return listener.mishap(listener.error ? listener.error->message : ending);
  if (listener.error) throw Error(listener.error->code, listener.error->message);
  if (!ending.empty()) fail(Code::kInternal, "the process that runs the kernels failed: {}", ending);
  return {};
}

}  // namespace fuseline::check
