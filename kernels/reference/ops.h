// What each op means, in plain loops. Sums are taken in fp64.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "kernels/batch_shape.h"
#include "kernels/reference/host_cache.h"

namespace fuseline::reference {

// One run of a pass. Weights, inputs and every intermediate result are rounded to `precision`, as they would
// be by a framework that runs one small op after another in that type. An 8-bit product
// quantises that rounded input, but the weights as they are stored, and below fp32 its FP8 sums are short.
class Evaluation {
 public:
  // `shape` is what `BatchRules::check` gave for the batch. The batch and the cache must outlive this.
  Evaluation(const Batch& batch, BatchShape shape, DType precision, int threads, HostCache* cache = nullptr);

  // From now on, one byte is off by a step in each row that an 8-bit product takes from a step other than an
  // `Input`. Any byte of such a row may be, on a back end that computes the row in its own way.
  void flip_bytes() { flips_bytes_ = true; }

  // Steps must come in their pass's order. Any but an `Input` may be left out.
  void run(const Step& step);

  // A dense copy of a value whose step has run.
  std::vector<float> read(Value value) const;

  // Frees a step's result.
  void forget(int step) { results_[step] = {}; }

 private:
  struct Matrix {
    int64_t columns = 0;
    std::vector<float> values;
    bool given = false;  // By the batch.
    Rows kind = Rows::kTokens;

    int64_t rows() const { return std::ssize(values) / columns; }
    float* row(int64_t index) { return &values[index * columns]; }
  };

  void compute(const Input& op, Matrix& out);
  void compute(const Embed& op, Matrix& out) const;
  void compute(const Resize& op, Matrix& out) const;
  void compute(const Linear& op, Matrix& out) const;
  void compute(const Norm& op, Matrix& out) const;
  void compute(const Attention& op, Matrix& out) const;
  void compute(const Pool& op, Matrix& out) const;
  void compute(const Conv& op, Matrix& out) const;
  void compute(const GroupNorm& op, Matrix& out) const;
  void compute(const StoreSource& op, Matrix& out) const;
  void compute(const EmbedChoice& op, Matrix& out) const;
  void compute(const CachedAttention& op, Matrix& out) const;
  void compute(const Choose& op, Matrix& out) const;

  struct Key {
    const float* key = nullptr;
    const float* value = nullptr;
    float bias = 0;
  };
  // One head of one query, which sees at least one key.
  void attend(const float* query, std::span<const Key> keys, int size, float scale, float* out) const;

  // A function that gives the product of one output's weights with each row of the input.
  using Multiplier = std::function<std::vector<double>(const Tensor& matrix, int64_t output)>;
  Multiplier multiplier(const Linear& op) const;

  void add(Value residual, Matrix& out) const;
  // In each row, `pieces` neighbouring ranges of the norm's width.
  void normalize(const NormWeights& norm, Matrix& out, int first_column = 0, int pieces = 1) const;
  void rotate(const Linear& op, Matrix& out) const;

  float round(double value) const;
  void round(std::vector<float>& values) const;
  std::vector<float> rounded(const Tensor& tensor) const;
  std::vector<float> rounded_row(const Tensor& tensor, int64_t row) const;

  const float* row(Value value, int64_t index) const;
  int64_t sequence_of(Rows kind, int64_t row) const;
  int sequences() const { return static_cast<int>(batch_.sequences.size()); }
  int first_row(Rows kind, int64_t sequence) const { return shape_.first_row(kind, sequence); }
  int rows(Rows kind) const { return shape_.rows(kind); }

  const Batch& batch_;
  BatchShape shape_;
  DType precision_;
  int threads_;
  HostCache* cache_;
  bool flips_bytes_ = false;
  size_t inputs_taken_ = 0;
  std::vector<Matrix> results_;
};

}  // namespace fuseline::reference
