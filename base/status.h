// How Fuseline reports failure. Synchronous code throws `Error`; whatever crosses a thread or a callback
// carries a `Status`. The server maps `Code` to each protocol's codes in one place.
#pragma once

#include <cstdint>
#include <format>
#include <stdexcept>
#include <string>
#include <string_view>

namespace fuseline {

enum class Code : uint8_t {
  kOk,
  kInvalidArgument,    // The caller's input or flag is wrong.
  kNotFound,           // No such model or file.
  kUnsupported,        // Valid, but this build or device cannot do it.
  kDataLoss,           // A stored file is damaged.
  kPermissionDenied,   // A hub refused the credentials.
  kResourceExhausted,  // A queue or memory is full; a retry may succeed.
  kDeadlineExceeded,
  kCancelled,
  kUnavailable,  // The device or the network failed, or the server is stopping.
  kInternal,
};

// The code in snake case, as metrics label it: "invalid_argument".
std::string_view code_name(Code code);

struct Status {
  Code code = Code::kOk;
  std::string message;  // What was expected, what came, and what to do.

  bool ok() const { return code == Code::kOk; }
};

class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}

  Code code() const { return code_; }
  Status status() const { return {code_, what()}; }

 private:
  Code code_;
};

namespace internal {
// Out of line, so that callers do not each compile the formatter.
std::string format_text(std::string_view pattern, std::format_args args);
}  // namespace internal

// std::format, at a fraction of its compile time.
template <typename... Args>
std::string text(std::format_string<const Args&...> pattern, const Args&... args) {
  return internal::format_text(pattern.get(), std::make_format_args(args...));
}

template <typename... Args>
[[noreturn]] void fail(Code code, std::format_string<const Args&...> pattern, const Args&... args) {
  throw Error(code, text(pattern, args...));
}

// The exception being handled, as a status. Call it inside a catch block.
Status current_status();

}  // namespace fuseline
