#include "cli/tuning_file.h"

#include <unistd.h>

#include <fstream>

#include "hub/files.h"
#include "kernels/tuning/lookup.h"

namespace fuseline {
namespace {

void warn_of_tuning(std::string_view message) { write_log(LogLevel::kWarning, message); }

[[noreturn]] void fail_to_write_tuning(const std::filesystem::path& file, std::string_view why) {
  fail(Code::kUnavailable, "cannot write the tuning file {}: {}; name another with --tuning", file.string(),
       why);
}

// Where its links lead, since a rename would replace them.
std::filesystem::path real_place(const std::filesystem::path& file) {
  std::error_code error;
  std::filesystem::path place = std::filesystem::weakly_canonical(std::filesystem::absolute(file), error);
  if (error) fail_to_write_tuning(file, error.message());
  return place;
}

}  // namespace

std::shared_ptr<const tuning::Chooser> read_tuning(const Settings& settings) {
  using enum TuningSettings::Source;
  const auto& [source, file] = settings.tuning;
  tuning::Database database = source == kNone ? tuning::Database{} : tuning::built_in_database();
  std::error_code ignored;
  if (source == kNamedFile || (source == kUsualFile && std::filesystem::exists(file, ignored)))
    database.update(tuning::read_database(file, warn_of_tuning));
  return std::make_shared<tuning::Lookup>(std::move(database), warn_of_tuning);
}

void require_writable_tuning(const std::filesystem::path& file) {
  const std::filesystem::path place = real_place(file);
  std::error_code error;
  if (std::filesystem::exists(place, error) && !std::filesystem::is_regular_file(place, error))
    fail_to_write_tuning(file, "it is not a plain file");
  std::filesystem::create_directories(place.parent_path(), error);
  if (!error && access(place.parent_path().c_str(), W_OK) != 0) error = {errno, std::generic_category()};
  if (error) fail_to_write_tuning(file, error.message());
}

void add_to_tuning(const std::filesystem::path& file, const tuning::Database& found) {
  const std::filesystem::path place = real_place(file);
  std::error_code error;
  std::string fault;
  tuning::Database database;
  if (std::filesystem::exists(place, error))
    database = tuning::read_database(place, [&](std::string_view message) { fault = message; });
  if (!fault.empty()) {
    const std::string old = place.string() + ".old";
    std::filesystem::copy_file(place, old, std::filesystem::copy_options::overwrite_existing, error);
    if (error) fail_to_write_tuning(old, error.message());
    warn_of_tuning(
        text("{} had damaged or stale parts, which are left out; it is kept as {}", file.string(), old));
  }
  database.update(found);

  const std::filesystem::path temporary = hub::temporary_beside(place);
  std::ofstream out(temporary);
  out << tuning::database_text(database);
  out.close();
  if (out) {
    std::filesystem::rename(temporary, place, error);
  } else {
    error = {errno, std::generic_category()};
  }
  if (!error) return;
  unlink(temporary.c_str());
  fail_to_write_tuning(file, error.message());
}

}  // namespace fuseline
