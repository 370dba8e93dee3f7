// A value in one of a model's JSON files, which knows where it came from so that every error can name it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fuseline {

// Cheap to copy. A missing key and null are the same: an absent value, whose members are absent too.
class Config {
 public:
  Config();  // Absent.

  // Throws kNotFound, or kDataLoss with the position of the fault. A byte-order mark is skipped.
  static Config read(const std::filesystem::path& file);
  // An absent value if there is no such file.
  static Config read_optional(const std::filesystem::path& file);
  static Config parse(std::string_view json, std::string file);

  explicit operator bool() const;
  bool is_number() const;
  bool is_string() const;
  bool is_list() const;
  bool is_object() const;
  // Absent, or a list or object with nothing in it.
  bool empty() const;
  // Whether that member is written out as null, for the few keys where that differs from leaving it out.
  bool is_null(std::string_view key) const;

  // All of these throw kDataLoss for a value of another type, or a missing one that has no fallback.
  Config operator[](std::string_view key) const;
  std::vector<Config> items() const;
  std::vector<std::pair<std::string, Config>> members() const;
  int64_t integer(int64_t least, int64_t most) const;
  double number() const;
  std::string string() const;
  // A count or a width, from 1 to 2^24: small enough that sums and multiples of a few fit an int.
  int size() const;

  Config or_else(const Config& other) const { return *this ? *this : other; }
  int size_or(int fallback) const { return *this ? size() : fallback; }
  double number_or(double fallback) const { return *this ? number() : fallback; }
  std::string string_or(std::string_view fallback) const { return *this ? string() : std::string(fallback); }
  bool flag_or(bool fallback) const;

  // Throws kDataLoss: `FILE: KEY is VALUE, but must be <expected>`.
  [[noreturn]] void invalid(std::string_view expected) const;
  // Throws kUnsupported: `FILE: KEY is VALUE, but Fuseline supports <supported>`.
  [[noreturn]] void unsupported(std::string_view supported) const;

  // For settings that have one supported value, which is also their default.
  void require_flag(bool value) const;
  void require_string(std::string_view value) const;
  void require_empty() const;

 private:
  struct Node;

  explicit Config(std::shared_ptr<const Node> node) : node_(std::move(node)) {}
  std::string describe() const;

  std::shared_ptr<const Node> node_;
};

// `folder / name`, for a name that `source` gave. Throws kDataLoss if the name leads out of the folder.
std::filesystem::path path_inside(const std::filesystem::path& folder, const Config& source);

}  // namespace fuseline
