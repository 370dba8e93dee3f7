// What each op means, in plain loops. Sums are taken in fp64.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "base/dtype.h"
#include "kernels/include/batch.h"
#include "kernels/include/pass.h"

namespace fuseline::reference {

// One run of a pass. Weights, inputs and every intermediate result are rounded to `precision`, as they would
// be by a framework that runs one small op after another in that type. An 8-bit product
// quantises that rounded input, but the weights as they are stored, and below fp32 its FP8 sums are short.
class Evaluation {
 public:
  // The batch must have passed `BatchRules::check`, and must outlive this.
  Evaluation(const Batch& batch, DType precision, int threads);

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
  int64_t sequence_of(int64_t token) const;
  int sequences() const { return static_cast<int>(batch_.sequences.size()); }
  // Where a sequence's rows begin. They end where the next one's begin.
  int first_row(Rows kind, int sequence) const {
    return kind == Rows::kTokens ? offsets_[sequence] : sequence;
  }
  int rows(Rows kind) const { return first_row(kind, sequences()); }

  const Batch& batch_;
  DType precision_;
  int threads_;
  bool flips_bytes_ = false;
  std::vector<int> offsets_;
  size_t inputs_taken_ = 0;
  std::vector<Matrix> results_;
};

}  // namespace fuseline::reference
