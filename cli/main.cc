#include <string>
#include <variant>
#include <vector>

#include "cli/commands.h"
#include "cli/resolve.h"
#include "cli/tuning_file.h"
#include "server/version.h"

namespace fuseline {
namespace {

std::vector<CommandSyntax> commands() {
  const std::string model =
      "[NAME=]MODEL[@REVISION]: a Hugging Face id or a folder. NAME defaults to its last part";
  const std::string variables = "Each flag can be set by a variable too: --log-level by FUSELINE_LOG_LEVEL.";
  return {
      {"serve", "Serve models over gRPC and HTTP", "MODEL", model, flags_of("serve"), variables},
      {"tei", "Serve a model with TEI's flags. The word may be left out: fuseline --model-id M", "", "",
       flags_of("tei"),
       "TEI's flags have TEI's variables, as MODEL_ID, and those of serve have theirs, as FUSELINE_DEVICE."},
      {"download", "Put models in the cache, and print their folders", "MODEL", model, flags_of("download"),
       variables},
      {"health", "Exit with 0 if the server on this machine is ready, and otherwise with 1", "", "",
       flags_of("health"),
       "It reads the server's variables, and in a container the server's command line too."},
      {"bench", "Time models or kernels on random weights, or load a running server", "SUITE",
       "models, kernels or serve", flags_of("bench"),
       "Each flag can be set by a variable too: --device by FUSELINE_DEVICE."},
      {"tune", "Time this GPU's kernels, for the standard shapes or for some models', and keep the fastest",
       "MODEL", "A Hugging Face id or a folder. Default: the models of fuseline bench", flags_of("tune"),
       "Each flag can be set by a variable too: --device by FUSELINE_DEVICE."},
      {"check", "Compare every kernel with the reference on this device, and print a report", "", "",
       flags_of("check"), "Each flag can be set by a variable too: --device by FUSELINE_DEVICE."},
  };
}

int bench(const std::string& suite, const Settings& settings) {
  BenchOptions options = settings.bench;
  options.device = settings.engine.device;
  options.precision = settings.model.precision;
  options.backend = settings.engine.backend();
  if (suite == "models") {
    bench_models(options);
  } else if (suite == "kernels") {
    bench_kernels(options);
  } else {
    bench_serve(settings.load);
  }
  return 0;
}

int run(const CommandLine& line) {
  Settings settings;
  Status status;
  try {
    resolve_settings(line, settings);
  } catch (...) {
    status = current_status();
  }
  configure_log(settings.log_level, settings.log_format);
  for (const std::string& warning : settings.warnings) write_log(LogLevel::kWarning, warning);
  if (!status.ok()) {
    write_log(LogLevel::kError, status.message);
    return kUsageError;
  }

  try {
    if (line.command == "download") return download(settings);
    if (line.command == "tune") return tune(settings);
    if (line.command == "check") return check_device(settings);
    settings.engine.chooser = read_tuning(settings);
    if (line.command == "serve" || line.command == "tei") return serve(settings);
    return bench(line.operands.front(), settings);
  } catch (...) {
    write_log(LogLevel::kError, current_status().message);
    return 1;
  }
}

}  // namespace
}  // namespace fuseline

int main(int argc, char** argv) {
  const fuseline::ProgramSyntax syntax{.version = std::string(fuseline::version()),
                                       .commands = fuseline::commands(),
                                       .implied_command = "tei",
                                       .implied_alone = !fuseline::environment("MODEL_ID").empty()};
  const auto parsed = fuseline::parse_command_line(argc, argv, syntax);
  const auto* line = std::get_if<fuseline::CommandLine>(&parsed);
  if (line == nullptr) return std::get<int>(parsed);
  return line->command == "health" ? fuseline::health(*line, syntax) : fuseline::run(*line);
}
