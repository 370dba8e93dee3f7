// Runs fetch_model for the Python tests, which play the hub.
//
//   hub_fetch [--refresh] [--threads] [--stop-on-input] MODEL
//
// Prints "ok", the folder, the commit and the warning, or else a code and a message, one a line.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string_view>
#include <thread>
#include <vector>

#include "base/status.h"
#include "hub/hub.h"

namespace fuseline {
namespace {

bool fetch(std::string_view model, const FetchOptions& options) {
  try {
    const ModelFolder folder = fetch_model(parse_model_spec(model), options);
    std::printf("ok\n%s\n%s\n%s\n", folder.path.c_str(), folder.commit.c_str(), folder.warning.c_str());
    return true;
  } catch (...) {
    const Status status = current_status();
    std::printf("%s\n%s\n", std::string(code_name(status.code)).c_str(), status.message.c_str());
    return false;
  }
}

int run(const std::vector<std::string_view>& args) {
  const auto has = [&](std::string_view flag) { return std::ranges::count(args, flag) > 0; };
  std::stop_source stop;
  FetchOptions options = {.stop = stop.get_token(), .refresh = has("--refresh")};
  options.settings.retry_delay = std::chrono::milliseconds(1);

  std::vector<std::jthread> threads;
  if (has("--stop-on-input")) {
    threads.emplace_back([&] {
      char byte = 0;
      if (read(STDIN_FILENO, &byte, 1) == 1) stop.request_stop();
    });
  }
  for (int i = 0; has("--threads") && i < 3; ++i) {
    threads.emplace_back([&args, options] { fetch(args.back(), options); });
  }
  options.on_progress = progress_printer();
  return fetch(args.back(), options) ? 0 : 1;
}

}  // namespace
}  // namespace fuseline

int main(int argc, char** argv) { return fuseline::run({argv, argv + argc}); }
