#include "cli/resolve.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "cli/config_file.h"
#include "cli/tei.h"
#include "cli/values.h"
#include "hub/files.h"

namespace fuseline {
namespace {

void apply(const Setting& setting, const std::string& origin, const std::string& value, Settings& settings) {
  try {
    setting.set(settings, value);
  } catch (const Error& error) {
    if (setting.secret) fail(error.code(), "{} {}", origin, error.what());
    fail(error.code(), "{} {}, but is \"{}\"", origin, error.what(), value);
  }
}

void apply_config(const ConfigFile::Values& values, const std::string& place, bool one_model,
                  Settings& settings) {
  const auto allowed = [&](const Setting& s) { return s.taken_by("serve") && (s.per_model || !one_model); };
  for (const auto& [key, value] : values) {
    const auto found = std::ranges::find_if(
        all_settings(), [&](const Setting& setting) { return setting.flag.name == key && allowed(setting); });
    if (found == all_settings().end()) {
      std::string known = one_model ? "model" : "models";
      for (const Setting& setting : all_settings()) known += allowed(setting) ? ", " + setting.flag.name : "";
      fail(Code::kInvalidArgument, "{}: \"{}\" cannot be set here; the keys are {}", place, key, known);
    }
    apply(*found, text("{}: \"{}\"", place, key), value, settings);
  }
}

void apply_variable(const Setting& setting, const std::string& variable, Settings& settings) {
  const char* raw = std::getenv(variable.c_str());
  const std::string value = raw != nullptr && setting.verbatim ? raw : environment(variable);
  if (raw == nullptr || (value.empty() && !setting.verbatim)) return;
  if (variable.ends_with("PORT") && (value.starts_with("tcp://") || value.starts_with("udp://"))) {
    settings.warnings.push_back(
        text("ignoring {}={}, which Kubernetes sets for a Service of that name", variable, value));
  } else if (setting.takes_variable == nullptr || setting.takes_variable(value)) {
    apply(setting, variable, value, settings);
  }
}

// The flags and variables whose names begin with one of `stems`. Of two that set the same, the later wins.
void apply_outer(const CommandLine& line, std::initializer_list<std::string_view> stems, Settings& settings) {
  const auto wanted = [&](const Setting& setting) {
    return std::ranges::any_of(stems, [&](auto stem) { return setting.flag.name.starts_with(stem); });
  };
  const bool tei = line.command == "tei";
  std::vector<const Setting*> ours;
  std::vector<const Setting*> theirs;
  for (const Setting& setting : all_settings()) {
    if (wanted(setting) && setting.taken_by(tei ? "serve" : line.command)) ours.push_back(&setting);
  }
  for (const Setting& setting : tei_settings()) {
    if (wanted(setting) && tei) theirs.push_back(&setting);
  }

  // An image sets our variables, and its user TEI's.
  for (const auto& [list, prefix] : {std::pair(&ours, "FUSELINE_"), std::pair(&theirs, "")}) {
    for (const Setting* setting : *list) {
      const std::string& name = setting->flag.name;
      if (!line.flags.contains(name)) apply_variable(*setting, variable_name(name, prefix), settings);
    }
  }
  for (const auto* list : {&theirs, &ours}) {
    for (const Setting* setting : *list) {
      const auto flag = line.flags.find(setting->flag.name);
      if (flag != line.flags.end()) apply(*setting, "--" + flag->first, flag->second, settings);
    }
  }
}

void check_suite(const CommandLine& line) {
  const std::string suite = line.operands.size() == 1 ? line.operands.front() : "";
  if (suite != "models" && suite != "kernels" && suite != "serve") {
    fail(Code::kInvalidArgument, "name one suite: fuseline bench models, kernels or serve");
  }
  for (const Setting& setting : all_settings()) {
    const bool taken = setting.suites.empty() || setting.suites.find(suite) != std::string::npos;
    if (!taken && line.flags.contains(setting.flag.name)) {
      fail(Code::kInvalidArgument, "fuseline bench {} does not take --{}; leave it out", suite,
           setting.flag.name);
    }
  }
}

bool same_source(const ModelSpec& a, const ModelSpec& b) {
  return a.full_id() == b.full_id() && a.revision == b.revision && a.folder == b.folder;
}

std::vector<std::string> named_models(const CommandLine& line) {
  if (!line.operands.empty()) return line.operands;
  std::vector<std::string> models;
  std::istringstream list(environment("FUSELINE_MODELS"));
  for (std::string model; std::getline(list, model, ',');) {
    if (!trimmed(model).empty()) models.emplace_back(trimmed(model));
  }
  return models;
}

void add_models(const CommandLine& line, const ConfigFile& config, const std::string& path,
                Settings& settings) {
  std::vector<ServedModel>& models = settings.models;
  if (line.command == "tei") {
    models.push_back(finish_tei_settings(settings));
  } else {
    for (const std::string& model : named_models(line))
      models.push_back({parse_model_spec(model), settings.model});
  }
  const auto named = std::ssize(models);
  for (const ConfigFile::Entry& entry : config.models) {
    Settings own{.model = settings.model};
    apply_config(entry.values, text("{}, model {}", path, entry.model), /*one_model=*/true, own);
    ServedModel model{parse_model_spec(entry.model), own.model};
    // The file may give options to a model that the command line names too.
    const auto twin = std::find_if(models.begin(), models.begin() + named, [&](const ServedModel& other) {
      return !other.as_tei && other.spec.name == model.spec.name && same_source(other.spec, model.spec);
    });
    if (twin != models.begin() + named) {
      *twin = std::move(model);
    } else {
      models.push_back(std::move(model));
    }
  }
  if (models.empty() && line.command != "tune") {
    fail(Code::kInvalidArgument, "name a model, as in: fuseline {} sentence-transformers/all-MiniLM-L6-v2",
         line.command);
  }
}

// Returns the config file, and its path.
std::pair<ConfigFile, std::string> apply_all(const CommandLine& line, Settings& settings) {
  if (line.command == "tei") begin_tei_settings(settings);
  apply_outer(line, {"log-", "json-output"}, settings);  // First as well, for what goes wrong below.
  const bool flagged = line.flags.contains("config");
  const std::string path = flagged ? line.flags.at("config") : environment(variable_name("config"));
  const ConfigFile config =
      flagged || !path.empty() ? read_config_file(hub::expand_home(path)) : ConfigFile{};
  apply_config(config.values, path, /*one_model=*/false, settings);
  apply_outer(line, {""}, settings);
  return {config, path};
}

}  // namespace

std::string environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return std::string(trimmed(value != nullptr ? value : ""));
}

void resolve_settings(const CommandLine& line, Settings& settings) {
  if (line.command == "bench" || line.command == "check") {
    if (line.command == "bench") check_suite(line);
    apply_outer(line, {""}, settings);
    return;
  }

  const auto [config, path] = apply_all(line, settings);
  add_models(line, config, path, settings);
}

void resolve_without_models(const CommandLine& line, Settings& settings) { apply_all(line, settings); }

}  // namespace fuseline
