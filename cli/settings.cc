#include "cli/settings.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <climits>

#include "base/ascii.h"
#include "cli/resolve.h"
#include "cli/tei.h"
#include "cli/values.h"
#include "hub/files.h"

namespace fuseline {
namespace {

constexpr int64_t kHuge = int64_t{1} << 50;
constexpr bool kPerModel = true;
constexpr bool kList = true;
constexpr const char* kDeviceSuites = "models kernels";

int parse_int(std::string_view value, int least, int most) {
  return static_cast<int>(parse_integer(value, least, most));
}

std::vector<int> parse_ints(std::string_view value, int least, int most) {
  std::vector<int> numbers;
  for (const std::string_view part : split_list(value)) numbers.push_back(parse_int(part, least, most));
  return numbers;
}

std::optional<int> parse_extra_port(std::string_view value) {
  if (ascii_lower(trimmed(value)) == "none") return std::nullopt;
  return parse_int(value, 0, 65535);
}

Duration parse_timeout(std::string_view value) {
  const Duration timeout = parse_seconds(value);
  if (timeout == Duration{}) fail(Code::kInvalidArgument, "must be more than 0");
  return timeout;
}

// To the name that sentence-transformers has for it, which is also taken, since ListModels shows it.
std::string parse_pooling(std::string_view value) {
  constexpr std::array<std::string_view, 8> kModes = {
      "", "cls", "mean", "max", "lasttoken", "weightedmean", "mean_sqrt_len_tokens", "splade"};
  if (const size_t plus = value.find('+'); plus != std::string_view::npos) {
    return parse_pooling(value.substr(0, plus)) + '+' + parse_pooling(value.substr(plus + 1));
  }
  std::string name = ascii_lower(trimmed(value));
  if (std::ranges::find(kModes, name) != kModes.end()) return name;
  std::ranges::replace(name, '_', '-');
  return std::string(kModes.at(parse_choice(
      name, {"auto", "cls", "mean", "max", "last-token", "weighted-mean", "mean-sqrt-len", "splade"})));
}

TuningSettings parse_tuning(std::string_view value) {
  using enum TuningSettings::Source;
  const std::string word = ascii_lower(trimmed(value));
  if (word.empty()) return {};
  if (word == "none" || word == "built-in") return {word == "none" ? kNone : kBuiltIn, {}};
  return {kNamedFile, hub::expand_home(value)};
}

// A flag of `fuseline bench` that only some suites take.
Setting for_suites(const std::string& suites, FlagSyntax flag, decltype(Setting::set) set) {
  flag.help = text("[{}] {}", suites, flag.help);
  return {.flag = std::move(flag), .commands = "bench", .set = std::move(set), .suites = suites};
}

std::vector<Setting> make_settings() {
  using Text = std::string_view;
  return {
      {{"host", "ADDRESS", "Where to listen: 127.0.0.1 (the default), ::1, a host name, or 0.0.0.0 for all"},
       "serve health",
       [](Settings& s, Text v) {
         s.host = trimmed(v);
         s.host_given = true;
       }},
      {{"http-port", "PORT", "It answers gRPC and /metrics too. Default 8000; 0 takes a free port"},
       "serve health",
       [](Settings& s, Text v) { s.http.address.port = parse_int(v, 0, 65535); }},
      {{"grpc-port", "PORT", "Default 8001; 0 takes a free port, and none opens none"},
       "serve",
       [](Settings& s, Text v) { s.grpc_port = parse_extra_port(v); }},
      {{"metrics-port", "PORT",
        "For /metrics, /livez and /readyz. Default 8002; 0 takes a free port, and none opens none"},
       "serve health",
       [](Settings& s, Text v) { s.metrics_port = parse_extra_port(v); }},
      // An empty variable is more likely a secret that went missing than a wish for an open server.
      {.flag = {"api-key", "KEY", "What calls must carry, as \"Authorization: Bearer KEY\". Default: none"},
       .commands = "serve bench",
       .set = [](Settings& s, Text v) { s.load.api_key = s.gateway.api_key = parse_secret(v); },
       .suites = "serve",
       .verbatim = true,
       .secret = true},
      {.flag = {"api-key-file", "FILE", "The same, read from a file"},
       .commands = "serve bench",
       .set = [](Settings& s, Text v) { s.load.api_key = s.gateway.api_key = read_secret(v); },
       .suites = "serve",
       .verbatim = true},
      {.flag = {"tls-cert", "FILE", "A certificate and its chain, in PEM. Default: no TLS"},
       .commands = "serve bench",
       .set = [](Settings& s, Text v) { s.load.tls_cert = s.tls.cert = parse_path(v); },
       .suites = "serve"},
      {.flag = {"tls-key", "FILE", "The private key of --tls-cert, in PEM"},
       .commands = "serve bench",
       .set = [](Settings& s, Text v) { s.load.tls_key = s.tls.key = parse_path(v); },
       .suites = "serve"},
      {{"tls-client-ca", "FILE", "Clients must show a certificate that one of these authorities signed"},
       "serve",
       [](Settings& s, Text v) { s.tls.client_ca = parse_path(v); }},
      {{"cors-allow-origin", "ORIGIN[,...]", "Origins whose pages may call the server, or *. Default: none",
        kList},
       "serve",
       [](Settings& s, Text v) { s.http.cors_origins = parse_origins(v); }},
      {{"device", "DEVICE", "auto (the default: a GPU if there is one), cpu, cuda[:N,...] or hip[:N,...]"},
       "serve bench tune check",
       [](Settings& s, Text v) { s.engine.device = trimmed(v); },
       !kPerModel,
       kDeviceSuites},
      {{"cuda-kernels", "NAME", "auto (the default), or sm80 for the kernels of other GPUs on Hopper too"},
       "serve bench tune check",
       [](Settings& s, Text v) {
         s.engine.cuda_kernels = static_cast<CudaKernels>(parse_choice(v, {"auto", "sm80"}));
       },
       !kPerModel,
       kDeviceSuites},
      {{"tuning", "FILE",
        "What fuseline tune writes, or built-in, or none. Default ~/.cache/fuseline/tuning.txt"},
       "serve bench tune",
       [](Settings& s, Text v) { s.tuning = parse_tuning(v); },
       !kPerModel,
       kDeviceSuites},
      {{"precision", "TYPE", "auto (the default), fp32, fp16, bf16, int8 or fp8"},
       "serve bench tune",
       [](Settings& s, Text v) { s.model.precision = trimmed(v); },
       kPerModel,
       kDeviceSuites},
      {{"min-cosine", "X",
        "For int8 and fp8: the least mean cosine to the results without them. Default 0.995"},
       "serve",
       [](Settings& s, Text v) { s.model.quantize.min_cosine = parse_fraction(v); },
       kPerModel},
      {{"calibration", "PATH", "For int8 and fp8: a file of texts, or a folder of such files or of images"},
       "serve",
       [](Settings& s, Text v) { s.model.quantize.calibration = hub::expand_home(v); },
       kPerModel},
      {{"plan", "FILE", "For int8 and fp8: use this plan of 8-bit layers, or write it if it does not exist"},
       "serve",
       [](Settings& s, Text v) { s.model.quantize.plan = hub::expand_home(v); },
       kPerModel},
      {{"plan-cache", "FOLDER", "Where plans are kept, or none. Default ~/.cache/fuseline/plans"},
       "serve",
       [](Settings& s, Text v) {
         s.engine.plan_cache = hub::expand_home(ascii_lower(v) == "none" ? "" : v);
       }},
      {{"fallback-cache", "FOLDER", "Takes the downloads if the cache of models cannot be written"},
       "serve",
       [](Settings& s, Text v) { s.hub.fallback_cache = std::filesystem::absolute(hub::expand_home(v)); }},
      {{"threads", "N",
        "For a CPU device, and for preprocessing. Default 0: the CPUs that the process may use"},
       "serve tune check",
       [](Settings& s, Text v) { s.engine.threads = parse_int(v, 0, 1024); }},
      {{"deterministic", "", "An input gives the same bits in any batch. On unless --deterministic=false"},
       "serve",
       [](Settings& s, Text v) { s.engine.deterministic = parse_switch(v); }},
      {{"max-batch-tokens", "N", "The most tokens in a batch. Default 0: what suits the device"},
       "serve tune",
       [](Settings& s, Text v) { s.model.max_batch_tokens = parse_int(v, 0, 1 << 20); },
       kPerModel},
      {{"max-input-tokens", "N", "The most tokens in one text. Default 0: what the model's files say"},
       "serve",
       [](Settings& s, Text v) { s.model.max_input_tokens = parse_int(v, 0, 1 << 20); },
       kPerModel},
      {{"max-new-tokens", "N", "The most tokens that are generated for one input. Default 0: usually 256"},
       "serve",
       [](Settings& s, Text v) { s.model.max_new_tokens = parse_int(v, 0, 1 << 16); },
       kPerModel},
      {{"kv-cache-slots", "N",
        "How many inputs a device generates for at once. Default 0: up to 64, by their size"},
       "serve",
       [](Settings& s, Text v) { s.model.kv_cache_slots = parse_int(v, 0, 4096); },
       kPerModel},
      {{"pooling", "MODE",
        "auto (the default: as the model's files say), cls, mean, max, last-token, weighted-mean, "
        "mean-sqrt-len or splade"},
       "serve tune",
       [](Settings& s, Text v) { s.model.pooling = parse_pooling(v); },
       kPerModel},
      {.flag = {"default-prompt", "TEXT", "Goes before each text of a call that asks for no prompt"},
       .commands = "serve",
       .set = [](Settings& s, Text v) { s.model.default_prompt = v; },
       .per_model = true,
       .verbatim = true},
      {{"default-prompt-name", "NAME", "Or one of the model's own prompts. Default: as its files say"},
       "serve",
       [](Settings& s, Text v) { s.model.default_prompt_name = trimmed(v); },
       kPerModel},
      {{"auto-truncate", "", "TEI's, OpenAI's and Cohere's HTTP routes cut a long text. On unless =false"},
       "serve",
       [](Settings& s, Text v) { s.http.auto_truncate = parse_switch(v); }},
      {{"openai-token-ids", "", "/v1/embeddings takes token ids, which must be the model's own"},
       "serve",
       [](Settings& s, Text v) { s.http.openai_token_ids = parse_switch(v); }},
      {{"max-client-batch-size", "N",
        "The most inputs in a call of TEI's, OpenAI's or Cohere's. Default 0: what the queue holds"},
       "serve",
       [](Settings& s, Text v) { s.gateway.max_client_batch_size = parse_int(v, 0, INT_MAX); }},
      {{"max-queued-inputs", "N",
        "The most inputs that one model holds before it refuses calls. Default 16384"},
       "serve",
       [](Settings& s, Text v) { s.model.queue.max_inputs = parse_int(v, 1, INT_MAX); },
       kPerModel},
      {{"max-queued-bytes", "SIZE", "The same limit, in bytes. Default 1GiB"},
       "serve",
       [](Settings& s, Text v) { s.model.queue.max_bytes = parse_bytes(v, kHuge); },
       kPerModel},
      {{"max-message-bytes", "SIZE", "The largest gRPC request. Default 256MiB"},
       "serve",
       [](Settings& s, Text v) { s.max_message_bytes = static_cast<int>(parse_bytes(v, INT_MAX)); }},
      {{"max-body-bytes", "SIZE", "The largest HTTP request. Default 256MiB"},
       "serve",
       [](Settings& s, Text v) { s.http.max_body_bytes = parse_bytes(v, INT_MAX); }},
      {{"http-timeout", "SECONDS",
        "How long an HTTP connection may be idle, or make no progress. Default 75"},
       "serve",
       [](Settings& s, Text v) { s.http.timeout = parse_timeout(v); }},
      {{"min-transfer-rate", "SIZE", "Bytes a second that an HTTP body or reply must keep up. Default 16KiB"},
       "serve",
       [](Settings& s, Text v) { s.http.min_transfer_rate = parse_bytes(v, INT_MAX); }},
      {{"grpc-idle-timeout", "SECONDS",
        "How long a gRPC connection may have no call, or a call wait for its client. Default 300"},
       "serve",
       [](Settings& s, Text v) { s.gateway.limits.grpc_idle_timeout = parse_timeout(v); }},
      {{"max-connection-age", "SECONDS", "Asks clients to reconnect after this long. Default 0: never"},
       "serve",
       [](Settings& s, Text v) { s.gateway.limits.max_connection_age = parse_seconds(v); }},
      {{"max-connections", "N", "Of HTTP and gRPC together. Default 10000"},
       "serve",
       [](Settings& s, Text v) { s.gateway.limits.max_connections = parse_int(v, 1, 1'000'000); }},
      {{"max-streams", "N", "The most gRPC calls that are open at once. Default 32768"},
       "serve",
       [](Settings& s, Text v) { s.gateway.limits.max_streams = parse_int(v, 1, 10'000'000); }},
      {{"max-buffered-bytes", "SIZE", "For the requests and replies of all open calls. Default 2GiB"},
       "serve",
       [](Settings& s, Text v) { s.gateway.limits.max_buffered_bytes = parse_bytes(v, kHuge); }},
      {{"caller-header", "NAME",
        "Behind a proxy, the header that tells callers apart, such as X-Forwarded-For"},
       "serve",
       [](Settings& s, Text v) { s.gateway.limits.caller_header = parse_header_name(v); }},
      {{"max-json-depth", "N", "How deep an HTTP body's lists and objects may nest. Default 64"},
       "serve",
       [](Settings& s, Text v) { s.http.max_json_depth = parse_int(v, 8, 1024); }},
      {{"max-input-chars", "N", "The most characters in one text, before it is cut. Default 10000000"},
       "serve",
       [](Settings& s, Text v) { s.model.max_input_chars = parse_int(v, 1, INT_MAX); },
       kPerModel},
      {{"max-image-pixels", "N", "The largest image, as width times height. Default 67108864"},
       "serve",
       [](Settings& s, Text v) { s.engine.images.max_pixels = parse_int(v, 1, INT_MAX); }},
      {{"max-vae-pixels", "N", "The largest image that an autoencoder takes or makes. Default 1048576"},
       "serve",
       [](Settings& s, Text v) { s.model.max_vae_pixels = parse_int(v, 1, 1 << 26); },
       kPerModel},
      {{"jpeg-decoder", "NAME",
        "For large JPEGs: auto (the default: nvjpeg if it can be had), cpu or nvjpeg"},
       "serve",
       [](Settings& s, Text v) {
         s.engine.jpeg_decoder = static_cast<JpegDecoder>(parse_choice(v, {"auto", "cpu", "nvjpeg"}));
       }},
      {{"batch-timeout", "SECONDS",
        "The server exits if a batch takes longer. Default 0: by device and size"},
       "serve",
       [](Settings& s, Text v) { s.engine.batch_timeout = parse_seconds(v); }},
      {{"drain-delay", "SECONDS", "How long to go on serving after SIGTERM, while not ready. Default 0"},
       "serve",
       [](Settings& s, Text v) { s.drain_delay = parse_seconds(v); }},
      {{"drain-timeout", "SECONDS", "How long accepted calls may take after that. Default 25"},
       "serve",
       [](Settings& s, Text v) { s.drain_timeout = parse_seconds(v); }},
      {{"log-level", "LEVEL", "debug, info (the default), warning or error"},
       "serve download",
       [](Settings& s, Text v) {
         const Text name = ascii_lower(trimmed(v)) == "warn" ? "warning" : v;
         s.log_level = static_cast<LogLevel>(parse_choice(name, {"debug", "info", "warning", "error"}));
       }},
      {{"log-format", "FORMAT", "text (the default) or json"},
       "serve download",
       [](Settings& s, Text v) { s.log_format = static_cast<LogFormat>(parse_choice(v, {"text", "json"})); }},
      {{"json", "FILE", "Also write the figures to this file"},
       "bench",
       [](Settings& s, Text v) { s.load.json = s.bench.json = v; }},
      {{"only", "REGEX", "Run only the cases whose names match"},
       "bench check",
       [](Settings& s, Text v) { s.bench.only = v; },
       !kPerModel,
       kDeviceSuites},
      for_suites("models",
                 {"cases", "LIST", "Other batches than the usual, as \"bert-base 8x50,vit-base 32\""},
                 [](Settings& s, Text v) { s.bench.cases = v; }),
      for_suites(kDeviceSuites, {"kernels", "", "Under each case, show its time by kernel"},
                 [](Settings& s, Text v) { s.bench.kernels = parse_switch(v); }),
      for_suites("serve", {"protocol", "NAME", "native (the default), kserve, tei-grpc, tei-http or openai"},
                 [](Settings& s, Text v) {
                   s.load.protocol = static_cast<BenchProtocol>(
                       parse_choice(v, {"native", "kserve", "tei-grpc", "tei-http", "openai"}));
                 }),
      for_suites("serve", {"tokenizer", "MODEL", "A hub id or a folder, to count tokens for other protocols"},
                 [](Settings& s, Text v) { s.load.tokenizer = trimmed(v); }),
      for_suites("serve", {"target", "HOST:PORT", "Or a URL. Default 127.0.0.1:8001, and port 8000 for HTTP"},
                 [](Settings& s, Text v) { s.load.target = trimmed(v); }),
      for_suites("serve",
                 {"tls-ca", "FILE", "Who vouches for an https:// target. Default: the system's list"},
                 [](Settings& s, Text v) { s.load.tls_ca = parse_path(v); }),
      for_suites("serve", {"model", "NAME", "Needed where several models take the inputs"},
                 [](Settings& s, Text v) { s.load.model = trimmed(v); }),
      for_suites("serve", {"texts", "FILE", "Send its lines. Default: a few built-in sentences"},
                 [](Settings& s, Text v) { s.load.texts = v; }),
      for_suites("serve", {"tokens", "N", "Join or cut the texts to this many tokens"},
                 [](Settings& s, Text v) { s.load.tokens = parse_int(v, 1, 1 << 20); }),
      for_suites("serve", {"images", "FOLDER", "Send its JPEG, PNG and WebP files"},
                 [](Settings& s, Text v) { s.load.images = v; }),
      for_suites("serve", {"health", "", "Send health checks, for the bare round trip"},
                 [](Settings& s, Text v) { s.load.health = parse_switch(v); }),
      for_suites("serve", {"inputs", "N", "Inputs in a call. Default 1"},
                 [](Settings& s, Text v) { s.load.inputs = parse_int(v, 1, 1 << 20); }),
      for_suites("serve", {"concurrency", "N[,N...]", "Keep this many calls in flight. Default 1"},
                 [](Settings& s, Text v) { s.load.concurrency = parse_ints(v, 1, 100'000); }),
      for_suites("serve", {"rate", "N[,N...]", "Or start this many calls a second"},
                 [](Settings& s, Text v) { s.load.rate = parse_ints(v, 1, 10'000'000); }),
      for_suites("serve", {"connections", "N", "Default 0: one for 32 calls in flight, or 5000 a second"},
                 [](Settings& s, Text v) { s.load.connections = parse_int(v, 0, 512); }),
      for_suites("serve", {"duration", "SECONDS", "How long to measure each load. Default 5"},
                 [](Settings& s, Text v) { s.load.duration = parse_seconds(v); }),
      for_suites("serve", {"warm-up", "SECONDS", "How long to run it before that. Default 1"},
                 [](Settings& s, Text v) { s.load.warm_up = parse_seconds(v); }),
  };
}

}  // namespace

std::filesystem::path default_plan_cache() {
  const std::string caches = environment("XDG_CACHE_HOME");
  return hub::expand_home(caches.empty() ? "~/.cache" : caches) / "fuseline" / "plans";
}

std::span<const Setting> all_settings() {
  static const std::vector<Setting> settings = make_settings();
  return settings;
}

std::string variable_name(std::string_view flag, std::string_view prefix) {
  std::string name(prefix);
  for (const unsigned char c : flag) name += c == '-' ? '_' : static_cast<char>(std::toupper(c));
  return name;
}

std::vector<FlagSyntax> flags_of(std::string_view command) {
  std::vector<FlagSyntax> flags;
  if (command == "tei") {
    for (const Setting& setting : tei_settings()) flags.push_back(setting.flag);
    for (FlagSyntax& flag : flags_of("serve")) {
      if (std::ranges::count(flags, flag.name, &FlagSyntax::name) == 0) flags.push_back(std::move(flag));
    }
    return flags;
  }
  if (command != "bench" && command != "check")
    flags.push_back({"config", "FILE", "A JSON file of settings, models and their options"});
  for (const Setting& setting : all_settings()) {
    if (setting.taken_by(command)) flags.push_back(setting.flag);
  }
  return flags;
}

}  // namespace fuseline
