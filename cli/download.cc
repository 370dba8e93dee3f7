#include <cstdio>

#include "cli/commands.h"
#include "cli/stop_signal.h"

namespace fuseline {
namespace {

// A bar would break a log that a program reads.
ProgressCallback progress_logger() {
  return [next_seconds = 0.0](const Progress& progress) mutable {
    if (progress.seconds < next_seconds && !progress.finished) return;
    next_seconds = progress.seconds + 10;
    write_log(LogLevel::kInfo, text("downloading {}: {} of {} bytes", progress.model, progress.done_bytes,
                                    progress.total_bytes));
  };
}

}  // namespace

ModelFolder fetch_with_progress(const ModelSpec& spec, const Settings& settings, FetchOptions options) {
  if (log_enabled(LogLevel::kInfo)) {
    options.on_progress = settings.log_format == LogFormat::kJson ? progress_logger() : progress_printer();
  }
  options.settings = settings.hub;
  ModelFolder folder = fetch_model(spec, options);
  if (!folder.warning.empty()) write_log(LogLevel::kWarning, folder.warning);
  return folder;
}

int download(const Settings& settings) {
  const StopSignal stop;
  FetchOptions options;
  options.stop = stop.token();
  options.refresh = true;
  for (const ServedModel& model : settings.models) {
    std::puts(fetch_with_progress(model.spec, settings, options).path.c_str());
  }
  return 0;
}

}  // namespace fuseline
