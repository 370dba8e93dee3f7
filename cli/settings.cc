#include "cli/settings.h"

#include <cctype>
#include <climits>

#include "cli/values.h"

namespace fuseline {
namespace {

constexpr int64_t kHuge = int64_t{1} << 50;
constexpr bool kPerModel = true;

int parse_int(std::string_view value, int least, int most) {
  return static_cast<int>(parse_integer(value, least, most));
}

std::vector<Setting> make_settings() {
  using Text = std::string_view;
  return {
      {{"host", "ADDRESS", "Where to listen: 127.0.0.1 (the default), ::1, a host name, or 0.0.0.0 for all"},
       "serve",
       [](Settings& s, Text v) { s.host = trimmed(v); }},
      {{"grpc-port", "PORT", "Default 8001; 0 takes a free port"},
       "serve",
       [](Settings& s, Text v) { s.grpc_port = parse_int(v, 0, 65535); }},
      {{"metrics-port", "PORT", "For GET /metrics. Default 8002; 0 takes a free port"},
       "serve",
       [](Settings& s, Text v) { s.metrics_port = parse_int(v, 0, 65535); }},
      {{"device", "DEVICE", "auto (the default: a GPU if there is one), cpu, cuda or cuda:N[,N...]"},
       "serve bench",
       [](Settings& s, Text v) { s.engine.device = trimmed(v); }},
      {{"precision", "TYPE", "auto (the default), fp32, fp16 or bf16"},
       "serve bench",
       [](Settings& s, Text v) { s.model.precision = trimmed(v); },
       kPerModel},
      {{"threads", "N",
        "For a CPU device, and for preprocessing. Default 0: the CPUs that the process may use"},
       "serve",
       [](Settings& s, Text v) { s.engine.threads = parse_int(v, 0, 1024); }},
      {{"max-batch-tokens", "N", "The most tokens in a batch. Default 0: what suits the device"},
       "serve",
       [](Settings& s, Text v) { s.model.max_batch_tokens = parse_int(v, 0, 1 << 20); },
       kPerModel},
      {{"max-input-tokens", "N", "The most tokens in one text. Default 0: what the model's files say"},
       "serve",
       [](Settings& s, Text v) { s.model.max_input_tokens = parse_int(v, 0, 1 << 20); },
       kPerModel},
      {{"max-queued-inputs", "N",
        "The most inputs that one model holds before it refuses calls. Default 16384"},
       "serve",
       [](Settings& s, Text v) { s.model.queue.max_inputs = parse_int(v, 1, INT_MAX); },
       kPerModel},
      {{"max-queued-bytes", "SIZE", "The same limit, in bytes. Default 1GiB"},
       "serve",
       [](Settings& s, Text v) { s.model.queue.max_bytes = parse_bytes(v, kHuge); },
       kPerModel},
      {{"max-message-bytes", "SIZE", "The largest request. Default 256MiB"},
       "serve",
       [](Settings& s, Text v) { s.max_message_bytes = static_cast<int>(parse_bytes(v, INT_MAX)); }},
      {{"max-image-pixels", "N", "The largest image, as width times height. Default 67108864"},
       "serve",
       [](Settings& s, Text v) { s.engine.images.max_pixels = parse_int(v, 1, INT_MAX); }},
      {{"drain-timeout", "SECONDS", "How long accepted calls may take after SIGTERM. Default 25"},
       "serve",
       [](Settings& s, Text v) { s.drain_timeout = parse_seconds(v); }},
      {{"log-level", "LEVEL", "debug, info (the default), warning or error"},
       "serve download",
       [](Settings& s, Text v) {
         const Text name = v == "warn" || v == "WARN" ? "warning" : v;
         s.log_level = static_cast<LogLevel>(parse_choice(name, {"debug", "info", "warning", "error"}));
       }},
      {{"log-format", "FORMAT", "text (the default) or json"},
       "serve download",
       [](Settings& s, Text v) { s.log_format = static_cast<LogFormat>(parse_choice(v, {"text", "json"})); }},
      {{"only", "REGEX", "Run only the cases whose names match"},
       "bench",
       [](Settings& s, Text v) { s.bench.only = v; }},
      {{"json", "FILE", "Also write the figures to this file"},
       "bench",
       [](Settings& s, Text v) { s.bench.json = v; }},
      {{"kernels", "", "Under each model, show its time by kernel"},
       "bench",
       [](Settings& s, Text v) { s.bench.kernels = parse_switch(v); }},
  };
}

}  // namespace

std::span<const Setting> all_settings() {
  static const std::vector<Setting> settings = make_settings();
  return settings;
}

std::string variable_name(std::string_view flag) {
  std::string name = "FUSELINE_";
  for (const unsigned char c : flag) name += c == '-' ? '_' : static_cast<char>(std::toupper(c));
  return name;
}

std::vector<FlagSyntax> flags_of(std::string_view command) {
  std::vector<FlagSyntax> flags;
  if (command != "bench")
    flags.push_back({"config", "FILE", "A JSON file of settings, models and their options"});
  for (const Setting& setting : all_settings()) {
    if (setting.taken_by(command)) flags.push_back(setting.flag);
  }
  return flags;
}

}  // namespace fuseline
