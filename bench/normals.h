// Random numbers for benchmarks. Zeros would draw less power, and flatter a kernel by 10% or more.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "models/weights.h"

namespace fuseline {

// Normal values at the speed of a copy: runs from random places in a table that is drawn once.
class Normals {
 public:
  Normals();

  std::vector<float> values(int64_t count, float deviation = 1, float mean = 0);
  Tensor tensor(int64_t rows, int64_t columns, float deviation = 1, float mean = 0) {
    return Tensor::from(values(rows * columns, deviation, mean), rows, columns);
  }

 private:
  std::mt19937 generator_;
  std::vector<float> table_;
};

// Any tensor that a model asks for, with the deviation of 0.02 that transformers starts from.
class RandomWeights final : public Weights {
 public:
  explicit RandomWeights(Normals& normals) : normals_(normals) {}

  Tensor tensor(const std::string& name, const std::vector<int64_t>& shape) override;
  bool has(const std::string& /*name*/) const override { return true; }

 private:
  Normals& normals_;
};

// Any tensor that a model asks for, where only its shape matters. Pages that are never written take no
// memory.
class ZeroWeights final : public Weights {
 public:
  Tensor tensor(const std::string& name, const std::vector<int64_t>& shape) override;
  bool has(const std::string& /*name*/) const override { return true; }

 private:
  Tensor largest_;
};

}  // namespace fuseline
