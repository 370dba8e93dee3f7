#include <arpa/inet.h>

#include <algorithm>

#include "base/ascii.h"
#include "cli/resolve.h"
#include "cli/tei.h"
#include "cli/values.h"
#include "hub/files.h"

namespace fuseline {
namespace {

constexpr int kTeiPort = 3000;
constexpr int kTeiBatchTokens = 16384;

Setting same(std::string_view name) {
  return *std::ranges::find(all_settings(), name,
                            [](const Setting& s) -> std::string_view { return s.flag.name; });
}

// One of our settings, under TEI's name for it.
Setting renamed(std::string_view ours, const std::string& name, const std::string& help = "") {
  Setting setting = same(ours);
  setting.flag.help = help.empty() ? text("As --{}", ours) : help;
  setting.flag.name = name;
  return setting;
}

Setting ignored(const std::string& name, const std::string& type, const std::string& reason) {
  return {.flag = {name, type, "No effect"}, .set = [name, reason](Settings& s, std::string_view) {
            s.warnings.push_back(text("--{} ({}) has no effect: {}", name, variable_name(name, ""), reason));
          }};
}

Setting with_letter(char letter, Setting setting) {
  setting.flag.letter = letter;
  return setting;
}

bool is_ip_address(const std::string& host) {
  in6_addr bytes{};
  return inet_pton(AF_INET, host.c_str(), &bytes) == 1 || inet_pton(AF_INET6, host.c_str(), &bytes) == 1;
}

Setting hostname() {
  Setting setting = renamed("host", "hostname");
  setting.takes_variable = is_ip_address;  // Containers and shells set HOSTNAME to the machine's name.
  return setting;
}

std::vector<Setting> make_tei_settings() {
  using Text = std::string_view;
  const auto set_token = [](Settings& s, Text v) { s.hub.token = parse_secret(v); };
  return {
      {.flag = {"model-id", "MODEL", "A Hugging Face id or a folder"},
       .set = [](Settings& s, Text v) { s.tei.model_id = trimmed(v); }},
      {.flag = {"revision", "NAME", "A branch, tag or commit"},
       .set = [](Settings& s, Text v) { s.tei.revision = trimmed(v); }},
      {.flag = {"served-model-name", "NAME", "What calls name the model by. Default: --model-id"},
       .set = [](Settings& s, Text v) { s.tei.served_model_name = trimmed(v); }},
      {.flag = {"dense-path", "FOLDER", "Refused, unless it changes nothing"},
       .set = [](Settings& s, Text v) { s.tei.dense_path = trimmed(v); }},
      renamed("precision", "dtype", "float16, bfloat16 or float32, if the device computes in it"),
      renamed("pooling", "pooling", "cls, mean, splade or last-token. A classifier takes no notice of it"),
      renamed("max-batch-tokens", "max-batch-tokens",
              "The most tokens in a batch, and in an input. Default: what suits the device, and 16384"),
      same("max-client-batch-size"),
      same("auto-truncate"),
      same("default-prompt"),
      same("default-prompt-name"),
      hostname(),
      with_letter('p', renamed("http-port", "port", "For HTTP and gRPC alike. Default 3000")),
      renamed("metrics-port", "prometheus-port", "A second port for /metrics. Default: none"),
      renamed("max-body-bytes", "payload-limit"),
      same("api-key"),
      renamed("cors-allow-origin", "cors-allow-origin",
              "Origins whose pages may call the server. Default: any"),
      {.flag = {"hf-api-token", "TOKEN", "An older name of --hf-token"}, .set = set_token, .secret = true},
      {.flag = {"hf-token", "TOKEN", "For private and gated models"}, .set = set_token, .secret = true},
      {.flag = {"huggingface-hub-cache", "FOLDER", "Where models are kept"},
       .set = [](Settings& s, Text v) { s.hub.cache = std::filesystem::absolute(hub::expand_home(v)); }},
      {.flag = {"json-output", "", "As --log-format json"},
       .set = [](Settings& s,
                 Text v) { s.log_format = parse_switch(v) ? LogFormat::kJson : LogFormat::kText; }},
      ignored("tokenization-workers", "N", "--threads sets the threads of the tokenizer and of a CPU device"),
      ignored("max-concurrent-requests", "N", "--max-queued-inputs bounds the queue"),
      ignored("max-batch-requests", "N", "--max-batch-tokens alone bounds a batch"),
      ignored("uds-path", "FILE", "models run in this process"),
      ignored("disable-spans", "", "the log has no spans"),
      ignored("otlp-endpoint", "URL", "no traces are sent; /metrics has the time of each stage"),
      ignored("otlp-service-name", "NAME", "no traces are sent"),
  };
}

// TEI takes a filter there, such as "info,hyper=off". A plain level is honoured.
void read_log_level(Settings& settings) {
  const std::string level = ascii_lower(environment("LOG_LEVEL"));
  if (level.empty()) return;
  try {
    same("log-level").set(settings, level == "trace" ? "debug" : level == "off" ? "error" : level);
  } catch (const Error&) {
    settings.warnings.push_back(text("LOG_LEVEL={} has no effect: give one level, such as warn", level));
  }
}

}  // namespace

std::span<const Setting> tei_settings() {
  static const std::vector<Setting> settings = make_tei_settings();
  return settings;
}

void begin_tei_settings(Settings& settings) {
  settings.http.address.port = kTeiPort;
  settings.grpc_port = settings.metrics_port = std::nullopt;  // Several servers may share a machine.
  settings.http.cors_origins = {"*"};
  read_log_level(settings);
  for (const char* name :
       {"GRPC_MAX_PARALLEL_STREAM_REQUESTS", "USE_FLASH_ATTENTION", "HF_HUB_USER_AGENT_ORIGIN",
        "AIP_HTTP_PORT", "AIP_PREDICT_ROUTE", "AIP_HEALTH_ROUTE"}) {
    if (!environment(name).empty()) settings.warnings.push_back(text("{} has no effect", name));
  }
}

ServedModel finish_tei_settings(Settings& settings) {
  const TeiSettings& tei = settings.tei;
  if (tei.model_id.empty()) {
    fail(Code::kInvalidArgument,
         "name a model, as in: fuseline --model-id sentence-transformers/all-MiniLM-L6-v2");
  }

  ServedModel model{parse_model_spec(tei.model_id), settings.model};
  if (!tei.revision.empty() && model.spec.id.empty()) {
    settings.warnings.emplace_back("--revision (REVISION) has no effect: the model is a folder");
  } else if (!tei.revision.empty()) {
    model.spec = parse_model_spec(text("{}@{}", model.spec.full_id(), tei.revision));
  }
  model.spec.name = tei.served_model_name.empty() ? tei.model_id : tei.served_model_name;
  model.as_tei = true;

  if (!settings.host_given) {
    settings.warnings.emplace_back(
        "only this machine can call the server; to listen on all interfaces, as TEI does, add --hostname "
        "0.0.0.0");
  }

  ModelOptions& options = model.options;
  options.input_token_cap = options.max_batch_tokens > 0 ? options.max_batch_tokens : kTeiBatchTokens;
  // TEI takes no notice of the default prompt that a model's files name.
  if (options.default_prompt_name.empty()) options.default_prompt = options.default_prompt.value_or("");
  return model;
}

}  // namespace fuseline
