#include "quantize/measure.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace fuseline {

Measure::Measure(const Kind& kind, Results exact) : kind_(kind), exact_(std::move(exact)) {
  for (std::vector<float>& result : exact_) make_comparable(result);
  // A classifier may find all the samples alike. Its scores still care little for an error well below 1.
  if (compares_logits())
    spread_squared_ = std::max(logit_variance(), kind.scoring == Scoring::kRaw ? 0. : 1.);
}

void Measure::make_comparable(std::vector<float>& result) const {
  if (kind_.output == Output::kSparse) {
    for (float& logit : result) logit = Model::sparse_weight(logit, kind_.sparse_logarithms);
  }
  if (!compares_logits() || kind_.scoring != Scoring::kSoftmax) return;
  for (auto row = result.begin(); row != result.end(); row += kind_.width) {
    const auto mean = static_cast<float>(std::accumulate(row, row + kind_.width, 0.) / kind_.width);
    std::for_each(row, row + kind_.width, [mean](float& logit) { logit -= mean; });
  }
}

double Measure::logit_variance() const {
  std::vector<double> sums(kind_.width);
  double count = 0;
  for (const std::vector<float>& result : exact_) {
    for (size_t i = 0; i < result.size(); ++i) sums[i % sums.size()] += result[i];
    count += static_cast<double>(result.size());
  }
  const double rows = count / kind_.width;
  double squares = 0;
  for (const std::vector<float>& result : exact_) {
    for (size_t i = 0; i < result.size(); ++i)
      squares += std::pow(result[i] - sums[i % sums.size()] / rows, 2);
  }
  return squares / count;
}

double Measure::cosine(std::span<const float> result, std::span<const float> exact) const {
  if (std::ranges::equal(result, exact)) return 1;  // Zeros too.
  const auto sum = [](std::span<const float> a, std::span<const float> b, auto term) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0., std::plus(), term);
  };
  const auto product = [](double a, double b) { return a * b; };
  const auto squared_error = [](double a, double b) { return (a - b) * (a - b); };
  const double cosine =
      compares_logits()
          ? 1 / std::sqrt(1 + sum(result, exact, squared_error) / std::ssize(exact) / spread_squared_)
          : sum(result, exact, product) /
                std::sqrt(sum(result, result, product) * sum(exact, exact, product));
  return std::isfinite(cosine) ? cosine : 0;
}

Accuracy Measure::operator()(Results results) const {
  std::vector<double> cosines;
  for (size_t i = 0; i < results.size(); ++i) {
    make_comparable(results[i]);
    cosines.push_back(cosine(results[i], exact_[i]));
  }
  const auto count = static_cast<double>(cosines.size());
  const double mean = std::accumulate(cosines.begin(), cosines.end(), 0.) / count;
  double squares = 0;
  for (const double one : cosines) squares += (one - mean) * (one - mean);
  return {.mean = mean,
          .least = std::ranges::min(cosines),
          .standard_error = std::sqrt(squares / std::max(count - 1, 1.) / count),
          .samples = static_cast<int>(cosines.size())};
}

}  // namespace fuseline
