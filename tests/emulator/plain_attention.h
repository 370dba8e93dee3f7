// Attention of one head and its gradients, in fp64 and straight from the definition.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <vector>

namespace fuseline {

using PlainRow = std::vector<double>;
using PlainRows = std::vector<PlainRow>;

struct PlainAttention {
  PlainRows q, k, v;
  double scale = 1;
  std::function<double(int query, int key)> mask;

  static double dot(const PlainRow& a, const PlainRow& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  }
  static void add(PlainRow& to, double times, const PlainRow& row) {
    for (size_t c = 0; c < to.size(); ++c) to[c] += times * row[c];
  }

  // With no key to see, the weights are zeros.
  PlainRow weights(int query, double& log_sum_exp) const {
    PlainRow row(k.size());
    double peak = std::numeric_limits<double>::lowest();
    for (int j = 0; j < std::ssize(k); ++j)
      peak = std::max(peak, row[j] = scale * dot(q[query], k[j]) + mask(query, j));
    double total = 0;
    for (double& weight : row) total += weight = std::exp(weight - peak);
    for (double& weight : row) weight = total > 0 ? weight / total : 0;
    log_sum_exp = peak + std::log(total);
    return row;
  }

  PlainRow out(const PlainRow& weights) const {
    PlainRow row(q.front().size());
    for (size_t j = 0; j < v.size(); ++j) add(row, weights[j], v[j]);
    return row;
  }

  // Adds one query's part to the three gradients.
  void add_gradients(int query, const PlainRow& weights, const PlainRow& of_out, PlainRows& of_q,
                     PlainRows& of_k, PlainRows& of_v) const {
    const double mean = dot(of_out, out(weights));
    for (size_t j = 0; j < k.size(); ++j) {
      const double of_product = scale * weights[j] * (dot(of_out, v[j]) - mean);
      add(of_q[query], of_product, k[j]);
      add(of_k[j], of_product, q[query]);
      add(of_v[j], weights[j], of_out);
    }
  }
};

}  // namespace fuseline
