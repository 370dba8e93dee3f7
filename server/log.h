// The process's log, on standard error. It never holds a caller's input.
#pragma once

#include <cstdint>
#include <string_view>

namespace fuseline {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };
enum class LogFormat : uint8_t { kText, kJson };

// Call it before other threads log. gRPC's and Protobuf's own messages then take the same way.
void configure_log(LogLevel level, LogFormat format);

bool log_enabled(LogLevel level);

// Always one line: control characters are escaped in both formats.
void write_log(LogLevel level, std::string_view message);

}  // namespace fuseline
