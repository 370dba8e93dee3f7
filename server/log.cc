#include "server/log.h"

#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <mutex>

#include "base/status.h"
#include "server/escape.h"

namespace fuseline {
namespace {

struct Log {
  spdlog::logger logger{"fuseline", std::make_shared<spdlog::sinks::stderr_color_sink_mt>()};
  LogFormat format = LogFormat::kText;
};

// Never destroyed: gRPC's threads may log while the process exits.
Log& the_log() {
  static Log* const log = new Log;
  return *log;
}

spdlog::level::level_enum to_spdlog(LogLevel level) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err};
  return kLevels.at(static_cast<size_t>(level));
}

// A library may quote what it could not parse, such as a caller's metadata, so its words are shown only on
// request.
class LibrarySink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    // Protobuf reports each request with bad UTF-8 as an error, but that is the caller's, who is told.
    const bool minor =
        entry.log_severity() == absl::LogSeverity::kInfo || entry.source_basename() == "wire_format_lite.cc";
    const std::string_view words = verbatim_ ? std::string_view(entry.text_message())
                                             : "a library's message, which GRPC_VERBOSITY=info would show";
    write_log(minor ? LogLevel::kDebug : LogLevel::kWarning,
              text("{}:{}: {}", std::string_view(entry.source_basename()), entry.source_line(), words));
  }

 private:
  const bool verbatim_ = std::getenv("GRPC_VERBOSITY") != nullptr;
};

}  // namespace

void configure_log(LogLevel level, LogFormat format) {
  Log& log = the_log();
  log.format = format;
  log.logger.set_level(to_spdlog(level));
  log.logger.set_pattern(format == LogFormat::kJson
                             ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":%v})"
                             : "%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %v",
                         spdlog::pattern_time_type::utc);

  static std::once_flag once;
  std::call_once(once, [] {
    absl::InitializeLog();
    absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
    absl::AddLogSink(new LibrarySink);
  });
}

bool log_enabled(LogLevel level) { return the_log().logger.should_log(to_spdlog(level)); }

void write_log(LogLevel level, std::string_view message) {
  if (!log_enabled(level)) return;
  Log& log = the_log();
  const std::string line = log.format == LogFormat::kJson ? json_string(message) : printable(message);
  log.logger.log(to_spdlog(level), spdlog::string_view_t(line));
}

}  // namespace fuseline
