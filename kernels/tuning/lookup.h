// Chooses kernels from the tuning database.
#pragma once

#include <mutex>
#include <set>

#include "kernels/include/chooser.h"
#include "kernels/tuning/database.h"

namespace fuseline::tuning {

// Gives the candidate of the problem's bin, or else its family's default, or else the cheapest that was not
// dropped.
class Lookup final : public Chooser {
 public:
  // `warn` hears, once, of each entry that names a candidate which its problem does not have.
  explicit Lookup(
      Database database, Warn warn = [](std::string_view) {})
      : database_(std::move(database)), warn_(std::move(warn)) {}

  // Throws kUnsupported if every candidate was dropped.
  size_t choose(const Question& question, std::span<const Candidate> candidates) const override;
  bool allows(const Question& question, const Candidate& candidate) const override;

 private:
  void warn_once(const std::string& message) const;

  Database database_;
  Warn warn_;
  mutable std::mutex mutex_;
  mutable std::set<std::string> warnings_;
};

}  // namespace fuseline::tuning
