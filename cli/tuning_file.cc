#include "cli/commands.h"
#include "kernels/tuning/lookup.h"

namespace fuseline {

std::shared_ptr<const tuning::Chooser> read_tuning(const Settings& settings) {
  using enum TuningSettings::Source;
  const auto& [source, file] = settings.tuning;
  const tuning::Warn warn = [](std::string_view message) { write_log(LogLevel::kWarning, message); };
  tuning::Database database = source == kNone ? tuning::Database{} : tuning::built_in_database();
  std::error_code ignored;
  if (source == kNamedFile || (source == kUsualFile && std::filesystem::exists(file, ignored)))
    database.update(tuning::read_database(file, warn));
  return std::make_shared<tuning::Lookup>(std::move(database), warn);
}

}  // namespace fuseline
