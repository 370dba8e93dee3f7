// The tuning database, and its text. docs/tuning.md describes the format.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace fuseline::tuning {

using Warn = std::function<void(std::string_view)>;

// The lengths from `first` to `last`, and the candidate for them.
struct Bin {
  int first = 0;
  int last = 0;
  std::string candidate;

  bool operator==(const Bin&) const = default;
};

// All that is known of one problem on one architecture.
class Entry {
 public:
  const Bin* find(int length) const;
  // Takes its lengths from the bins that had them, and joins neighbours that have the same candidate.
  void set(Bin bin);
  // Its bins go back to the cost rule.
  void drop(const std::string& candidate);

  const std::vector<Bin>& bins() const { return bins_; }
  bool operator==(const Entry&) const = default;

  std::set<std::string> dropped;  // They gave wrong numbers, or hung.

 private:
  std::vector<Bin> bins_;  // In order, and disjoint.
};

struct Database {
  using Section = std::map<std::string, Entry, std::less<>>;  // By `Question::problem`.
  std::map<std::string, Section, std::less<>> sections;       // By architecture.

  const Entry* find(std::string_view architecture, std::string_view problem) const;
  // For an architecture with the word family=F: the op's bin in the section "F untuned".
  const Bin* find_default(std::string_view architecture, std::string_view problem, int length) const;
  // The bins of `newer` replace what these lengths had, and its dropped candidates those of their problem.
  void update(const Database& newer);

  bool operator==(const Database&) const = default;
};

// What is damaged or stale is left out, with a warning that names `origin` and the line.
Database parse_database(std::string_view content, std::string_view origin, const Warn& warn);
// The same for a file. One that cannot be read gives a warning too.
Database read_database(const std::filesystem::path& file, const Warn& warn);

std::string database_text(const Database& database);

// Those of kernels/tuning/built_in.txt.
const Database& built_in_database();

}  // namespace fuseline::tuning
