// Makes a back end run the candidates that a check or the tuner wants to see.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/include/chooser.h"

namespace fuseline::tuning {

// What is left open goes to the chooser underneath.
struct Course {
  // Draw n gives every problem its n-th candidate, counting round. From kPlainDraws on they are mixed.
  std::optional<int> draw;
  std::map<std::string, std::string> forced;  // Candidates by problem. They come before the draw.
  int length = 0;                             // Unless 0, they are forced at this length alone.

  static constexpr int kPlainDraws = 16;

  auto operator<=>(const Course&) const = default;
};

struct Choice {
  Question question;
  std::vector<std::string> candidates;  // Those that apply and are allowed.
  std::string chosen;
};

// For one back end.
class Steering final : public Chooser {
 public:
  // Null for `built_in_chooser`.
  explicit Steering(std::shared_ptr<const Chooser> under = nullptr) { rest_on(std::move(under)); }

  // Forgets all that was chosen so far.
  void rest_on(std::shared_ptr<const Chooser> under);
  void steer(const Course& course);

  // All that the back end has asked on the present course.
  const std::vector<Choice>& choices() const { return present_->second.choices; }
  // So many draws run every candidate of those.
  int draws() const;
  // A line for each problem, with the candidates that ran it.
  std::string describe() const;

  size_t choose(const Question& question, std::span<const Candidate> candidates) const override;
  int variant() const override { return present_->second.variant; }

 private:
  struct Log {
    int variant = 0;
    std::vector<Choice> choices;
  };

  std::shared_ptr<const Chooser> under_;
  std::map<Course, Log> logs_;
  std::map<Course, Log>::iterator present_;
  int variants_ = 0;
};

}  // namespace fuseline::tuning
