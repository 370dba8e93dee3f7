// Runs device work in a child process. A kernel that hangs cannot be cancelled, and one that faults spoils
// its process's context, so only the end of that process gets rid of either.
#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

namespace fuseline::check {

using Message = std::vector<std::string>;

// The child's line to its parent. Any thread may use it.
class Channel {
 public:
  explicit Channel(int pipe) : pipe_(pipe) {}

  void send(const Message& message) { write('M', message); }

  // Runs `work` under the time limit. If it hangs, crashes, or throws anything but kUnsupported, the process
  // ends, and the parent finds `label` among the suspects.
  void watch(const Message& label, const std::function<void()>& work);

  // Ends the process, because of the exception being handled.
  [[noreturn]] void abandon();

 private:
  void write(char kind, const Message& message);

  int pipe_;
  std::mutex mutex_;
};

struct Mishap {
  std::vector<Message> suspects;  // The work that was being watched. Empty if all went well.
  std::string what;               // Such as "it hung: no answer in 10 s".
};

struct Isolated {
  std::function<void(Channel&)> work;        // In the child, which starts with a copy of the caller's memory.
  std::function<void(const Message&)> hear;  // In the caller.
  std::chrono::duration<double> limit;       // For each piece of watched work.
};

// Call it before this process has used a GPU's driver, which does not survive a fork. Throws what `work`
// throws outside `watch`, and kInternal if it crashes there.
Mishap run_isolated(const Isolated& job);

}  // namespace fuseline::check
