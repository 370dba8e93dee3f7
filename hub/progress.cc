#include "hub/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "base/status.h"

namespace fuseline {
namespace {

constexpr double kSecondsBetweenFrames = 0.1;
constexpr double kSecondsBetweenLines = 10;
constexpr int kWidestBar = 30;

std::string amounts(const Progress& progress) {
  const bool large = progress.total_bytes >= 1'000'000'000;
  const double unit = large ? 1e9 : 1e6;
  const uint64_t percent = progress.total_bytes == 0 ? 100 : 100 * progress.done_bytes / progress.total_bytes;
  return text("{:3}% {:.1f}/{:.1f} {}", percent, static_cast<double>(progress.done_bytes) / unit,
              static_cast<double>(progress.total_bytes) / unit, large ? "GB" : "MB");
}

class Printer {
 public:
  explicit Printer(std::FILE* out) : out_(out) {
    const char* terminal = std::getenv("TERM");
    draws_ = isatty(fileno(out)) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
  }

  void operator()(const Progress& progress) {
    const double interval = draws_ ? kSecondsBetweenFrames : kSecondsBetweenLines;
    if (started_ && !progress.finished && progress.seconds - printed_at_ < interval) return;
    if (!started_) resumed_bytes_ = progress.done_bytes;
    const std::string output = draws_ ? frame(progress) : line(progress);
    std::fputs(output.c_str(), out_);
    std::fflush(out_);
    started_ = !progress.finished;
    printed_at_ = progress.seconds;
  }

 private:
  std::string speed(const Progress& progress) const {
    if (progress.seconds <= 0 || progress.done_bytes <= resumed_bytes_) return {};
    const auto bytes = static_cast<double>(progress.done_bytes - resumed_bytes_);
    return text(", {:.1f} MB/s", bytes / 1e6 / progress.seconds);
  }

  std::string line(const Progress& progress) const {
    const char* verb = "Downloading";
    if (progress.finished) {
      verb = progress.done_bytes == progress.total_bytes ? "Downloaded" : "Stopped downloading";
    }
    return text("{} {}: {}{}\n", verb, progress.model, amounts(progress), speed(progress));
  }

  // The name has a line of its own, so that the redrawn one fits a narrow terminal without wrapping.
  std::string frame(const Progress& progress) const {
    winsize size{};
    const int columns = ioctl(fileno(out_), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
    const size_t width = std::clamp(columns - 40, 0, kWidestBar);
    const size_t filled = progress.total_bytes == 0
                              ? width
                              : std::min(width, width * progress.done_bytes / progress.total_bytes);
    const std::string bar = text("[{}{}] {}{}", std::string(filled, '#'), std::string(width - filled, '.'),
                                 amounts(progress), speed(progress));
    return text("{}\r{}\x1b[K{}", started_ ? "" : text("Downloading {}\n", progress.model),
                bar.substr(0, columns - 1), progress.finished ? "\n" : "");
  }

  std::FILE* out_;
  bool draws_ = false;
  bool started_ = false;
  double printed_at_ = 0;       // Seconds into the download.
  uint64_t resumed_bytes_ = 0;  // There before the download began, so no part of its speed.
};

}  // namespace

ProgressCallback progress_printer(std::FILE* out) { return Printer(out); }

}  // namespace fuseline
