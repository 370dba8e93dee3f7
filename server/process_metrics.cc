#include "server/process_metrics.h"

#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <optional>

namespace fuseline {
namespace {

const std::chrono::duration<double> kProcessStart = std::chrono::system_clock::now().time_since_epoch();

std::optional<double> resident_bytes() {
  double mapped_pages = 0;
  double resident_pages = 0;
  if (!(std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages)) return std::nullopt;
  return resident_pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

std::optional<double> open_descriptors() {
  std::error_code error;
  double count = -1;  // The listing takes one itself.
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error); !error && entry != end(entry);
       entry.increment(error)) {
    ++count;
  }
  return error ? std::nullopt : std::optional(count);
}

std::optional<double> most_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return std::nullopt;
  return static_cast<double>(limit.rlim_cur);
}

}  // namespace

std::vector<prometheus::MetricFamily> process_metrics() {
  using enum prometheus::MetricType;
  std::vector<prometheus::MetricFamily> families;
  const auto report = [&](const char* name, prometheus::MetricType type, const char* help,
                          std::optional<double> value) {
    if (!value) return;
    prometheus::ClientMetric metric;
    (type == Counter ? metric.counter.value : metric.gauge.value) = *value;
    families.push_back({.name = name, .help = help, .type = type, .metric = {metric}});
  };
  report("process_cpu_seconds_total", Counter, "Processor time of all threads, user and system.",
         static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  report("process_resident_memory_bytes", Gauge, "Resident memory.", resident_bytes());
  report("process_open_fds", Gauge, "Open files and sockets.", open_descriptors());
  report("process_max_fds", Gauge, "The most files and sockets that may be open.", most_descriptors());
  report("process_start_time_seconds", Gauge, "When the process started, since 1970.", kProcessStart.count());
  return families;
}

}  // namespace fuseline
