#include "bench/normals.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>

namespace fuseline {
namespace {

constexpr int64_t kTableSize = 1 << 20;
constexpr int64_t kRun = 1 << 12;

}  // namespace

Normals::Normals() : table_(kTableSize) {
  std::normal_distribution<float> normal;
  for (float& value : table_) value = normal(generator_);
}

std::vector<float> Normals::values(int64_t count, float deviation, float mean) {
  std::vector<float> result(count);
  std::uniform_int_distribution<int64_t> place(0, kTableSize - kRun);
  for (int64_t done = 0; done < count; done += kRun) {
    const auto run = table_.begin() + place(generator_);
    std::transform(run, run + std::min(kRun, count - done), result.begin() + done,
                   [=](float value) { return value * deviation + mean; });
  }
  return result;
}

Tensor RandomWeights::tensor(const std::string& name, const std::vector<int64_t>& shape) {
  const int64_t count = std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  const int64_t rows = shape.size() > 1 ? shape.front() : 1;
  const bool is_gain = shape.size() == 1 && name.ends_with(".weight");
  return normals_.tensor(rows, count / rows, 0.02F, is_gain ? 1 : 0);
}

Tensor ZeroWeights::tensor(const std::string& /*name*/, const std::vector<int64_t>& shape) {
  const int64_t count = std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  if (count > largest_.size()) {
    const std::shared_ptr<void> zeros(std::calloc(count, sizeof(float)), std::free);
    if (!zeros) throw std::bad_alloc();
    largest_ = {.rows = 1, .columns = count, .data = zeros.get(), .owner = zeros};
  }
  const int64_t rows = shape.size() > 1 ? shape.front() : 1;
  return {.rows = rows, .columns = count / rows, .data = largest_.data, .owner = largest_.owner};
}

}  // namespace fuseline
