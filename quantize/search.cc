#include "quantize/search.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <string>

namespace fuseline {
namespace {

constexpr int kEstimates = 16;  // The last split may take one more.
constexpr int kGuesses = 4;     // Checks that follow the estimates, before halving takes over.

struct Group {
  std::vector<size_t> layers;
  double error = 0;  // With these alone in 8 bits.
};

class Search {
 public:
  Search(std::span<const ByteLayer> layers, double min_cosine, const Trials& trials)
      : layers_(layers),
        min_cosine_(min_cosine),
        trials_(trials),
        order_(layers.size()),
        errors_(layers.size()) {
    std::iota(order_.begin(), order_.end(), 0);
  }

  Choice run() {
    Choice last = check(0);
    if (last.accuracy.meets(min_cosine_)) return last;
    trace_errors(last.accuracy);

    size_t most = 0;
    while (most < layers_.size() && share_keeping(most + 1) >= kLeastShare) ++most;
    // Keeping `failed` is too few, and keeping `enough` is known to do, or else is too many.
    size_t failed = 0;
    size_t enough = most + 1;
    std::optional<Choice> best;
    for (size_t kept = 0, checks = 0; failed + 1 < enough && !(best && checks >= kGuesses); ++checks) {
      const size_t guess = checks < kGuesses ? predict(kept, last.accuracy) : (failed + enough + 1) / 2;
      if (best && guess >= enough) break;
      kept = std::clamp(guess, failed + 1, enough - 1);
      last = check(kept);
      if (last.accuracy.meets(min_cosine_)) {
        best = last;
        enough = kept;
      } else {
        failed = kept;
      }
    }
    return best.value_or(last);
  }

 private:
  double share_keeping(size_t kept) const {
    double share = 0;
    for (const size_t layer : std::span(order_).subspan(kept)) share += layers_[layer].share;
    return share;
  }

  double error_keeping(size_t kept) const {
    double error = 0;
    for (const size_t layer : std::span(order_).subspan(kept)) error += errors_[layer];
    return error;
  }

  Selection select(std::span<const size_t> chosen) const {
    Selection selection(layers_.size());
    for (const size_t layer : chosen) selection[layer] = true;
    return selection;
  }

  Choice check(size_t kept) const {
    const Selection selection = select(std::span(order_).subspan(kept));
    return {selection, std::min(share_keeping(kept), 1.), trials_.check(selection)};
  }

  // How many to keep, if the estimates are all off by the factor that they were when keeping `kept`.
  size_t predict(size_t kept, const Accuracy& found) const {
    const double loss = 1 - found.mean + 2 * found.standard_error;
    size_t count = 0;
    while (count < layers_.size() && error_keeping(count) * loss > (1 - min_cosine_) * error_keeping(kept))
      ++count;
    return count;
  }

  Group estimate(std::span<const size_t> chosen) {
    ++estimates_;
    return {{chosen.begin(), chosen.end()}, std::max(trials_.estimate(select(chosen)), 0.)};
  }

  void trace_errors(const Accuracy& of_all) {
    std::map<std::string, std::vector<size_t>> kinds;
    for (size_t i = 0; i < layers_.size(); ++i) {
      const std::string kind = layers_[i].name.substr(layers_[i].name.find('.') + 1);
      kinds[kind == "kv" ? "qkv" : kind].push_back(i);
    }
    for (const auto& [kind, members] : kinds) groups_.push_back(estimate(members));
    rank();
    while (estimates_ < kEstimates && !keeps_only_single_layers(predict(0, of_all))) {
      const auto worst = std::ranges::max_element(
          groups_, {}, [](const Group& group) { return group.layers.size() > 1 ? group.error : -1; });
      split(*worst);
      rank();
    }
  }

  bool keeps_only_single_layers(size_t kept) const {
    return std::ranges::none_of(groups_, [&](const Group& group) {
      return group.layers.size() > 1 &&
             std::ranges::find_first_of(group.layers, std::span(order_).first(kept)) != group.layers.end();
    });
  }

  // One half's error gives the other's, unless what is left is lost in the noise.
  void split(Group& group) {
    const std::span<const size_t> all = group.layers;
    const std::span<const size_t> rest = all.subspan(all.size() / 2);
    Group first = estimate(all.first(all.size() / 2));
    const double left = group.error - first.error;
    group = left > group.error / 5 ? Group{{rest.begin(), rest.end()}, left} : estimate(rest);
    groups_.push_back(std::move(first));
  }

  void rank() {
    for (const auto& [members, error] : groups_) {
      for (const size_t layer : members) errors_[layer] = error / static_cast<double>(members.size());
    }
    std::ranges::sort(order_, {}, [&](size_t i) { return std::pair(-errors_[i] / layers_[i].share, i); });
  }

  std::span<const ByteLayer> layers_;
  double min_cosine_;
  const Trials& trials_;
  std::vector<size_t> order_;   // The layers, the first to keep first.
  std::vector<double> errors_;  // One a layer.
  std::vector<Group> groups_;
  int estimates_ = 0;
};

}  // namespace

Choice choose_layers(std::span<const ByteLayer> layers, double min_cosine, const Trials& trials) {
  return Search(layers, min_cosine, trials).run();
}

}  // namespace fuseline
