#include "models/pooling.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/status.h"

namespace fuseline {
namespace {

struct PoolingMode {
  Pooling pooling;
  std::string_view name;
  std::string_view old_flag;  // Older files have a true or false for each mode, and mean this order.
};

constexpr auto kPoolingModes = std::to_array<PoolingMode>({
    {Pooling::kFirst, "cls", "pooling_mode_cls_token"},
    {Pooling::kMax, "max", "pooling_mode_max_tokens"},
    {Pooling::kMean, "mean", "pooling_mode_mean_tokens"},
    {Pooling::kSumOverRootLength, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {Pooling::kWeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"},
    {Pooling::kLast, "lasttoken", "pooling_mode_lasttoken"},
});
constexpr std::string_view kPoolingChoices =
    "cls, max, mean, mean_sqrt_len_tokens, weightedmean and lasttoken";

const PoolingMode* mode_named(std::string_view name) {
  const auto* found = std::ranges::find(kPoolingModes, name, &PoolingMode::name);
  return found == kPoolingModes.end() ? nullptr : found;
}

}  // namespace

std::vector<Pooling> read_poolings(const Config& config) {
  std::vector<Pooling> poolings;
  if (const Config modes = config["pooling_mode"]) {
    for (const Config& name : modes.is_list() ? modes.items() : std::vector{modes}) {
      const PoolingMode* mode = mode_named(name.string());
      if (mode == nullptr) name.unsupported(kPoolingChoices);
      poolings.push_back(mode->pooling);
    }
    if (poolings.empty()) modes.invalid("one mode or more");
    return poolings;
  }
  for (const PoolingMode& mode : kPoolingModes) {
    if (config[mode.old_flag].flag_or(false)) poolings.push_back(mode.pooling);
  }
  if (poolings.empty()) poolings.push_back(Pooling::kMean);
  return poolings;
}

std::vector<Pooling> parse_poolings(std::string_view names) {
  std::vector<Pooling> poolings;
  for (const auto part : std::views::split(names, '+')) {
    const std::string_view name(part.begin(), part.end());
    const PoolingMode* mode = mode_named(name);
    if (mode == nullptr) {
      fail(Code::kInvalidArgument, "the pooling is \"{}\", but must be splade, or any of {} joined by +",
           names, kPoolingChoices);
    }
    poolings.push_back(mode->pooling);
  }
  return poolings;
}

std::string pooling_names(const std::vector<Pooling>& poolings) {
  std::string names;
  for (const Pooling pooling : poolings) {
    if (!names.empty()) names += '+';
    names += std::ranges::find(kPoolingModes, pooling, &PoolingMode::pooling)->name;
  }
  return names;
}

}  // namespace fuseline
