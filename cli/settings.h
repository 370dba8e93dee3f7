// Every setting, defined once for its flag, its environment variable and its key in the config file.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bench/bench.h"
#include "bench/serve.h"
#include "cli/command_line.h"
#include "engine/options.h"
#include "hub/hub.h"
#include "server/gateway.h"
#include "server/grpc/grpc_server.h"
#include "server/http/options.h"
#include "server/log.h"
#include "server/tls.h"

namespace fuseline {

struct ServedModel {
  ModelSpec spec;
  ModelOptions options;
  bool as_tei = false;  // It is that of `--model-id`.
};

// Those of TEI's flags that have no twin among ours.
struct TeiSettings {
  std::string model_id;
  std::string revision;
  std::string served_model_name;
  std::string dense_path;
};

std::filesystem::path default_plan_cache();

// --tuning
struct TuningSettings {
  enum class Source : uint8_t { kUsualFile, kNamedFile, kBuiltIn, kNone };
  Source source = Source::kUsualFile;
  std::filesystem::path file = default_plan_cache().replace_filename("tuning.txt");
};

struct Settings {
  std::vector<ServedModel> models;
  ModelOptions model;  // For each model, unless the config file says otherwise.
  EngineOptions engine{.plan_cache = default_plan_cache()};
  GatewayOptions gateway;
  HttpOptions http;
  TlsFiles tls;
  HubSettings hub = HubSettings::from_environment();
  TeiSettings tei;
  TuningSettings tuning;
  std::string host = "127.0.0.1";
  bool host_given = false;
  std::optional<int> grpc_port = 8001;  // Without these two, the HTTP port alone serves them.
  std::optional<int> metrics_port = 8002;
  int max_message_bytes = GrpcOptions().max_message_bytes;
  Duration drain_delay{};
  Duration drain_timeout = std::chrono::seconds(25);  // Within the 30 s that Kubernetes allows by default.
  LogLevel log_level = LogLevel::kInfo;
  LogFormat log_format = LogFormat::kText;
  BenchOptions bench;
  ServeBenchOptions load;
  std::vector<std::string> warnings;  // For the log, once it is set up.
};

struct Setting {
  FlagSyntax flag;
  std::string commands;  // Those that take it, such as "serve bench".
  // Throws kInvalidArgument, with a message that goes after the value's origin: "must be ...".
  std::function<void(Settings&, std::string_view)> set;
  bool per_model = false;  // It sets only `Settings::model`.
  std::string suites;     // Of `fuseline bench`: those that take it, such as "models kernels". Empty for all.
  bool verbatim = false;  // Its variable keeps its spaces, and counts even if it is empty.
  bool secret = false;    // No message shows its value.
  bool (*takes_variable)(const std::string& value) = nullptr;  // If set, other values count as none.

  bool taken_by(std::string_view command) const { return commands.find(command) != std::string::npos; }
};

std::span<const Setting> all_settings();

// "FUSELINE_GRPC_PORT" for "grpc-port".
std::string variable_name(std::string_view flag, std::string_view prefix = "FUSELINE_");

// The flags of a command, for `parse_command_line`.
std::vector<FlagSyntax> flags_of(std::string_view command);

}  // namespace fuseline
