#include "kernels/reference/ops.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <functional>
#include <future>
#include <numbers>
#include <numeric>
#include <tuple>
#include <utility>

#include "kernels/reference/bytes.h"
#include "kernels/reference/loops.h"

namespace fuseline::reference {

void parallel_for(int threads, int64_t count, const std::function<void(int64_t)>& body) {
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t i = next++; i < count; i = next++) body(i);
  };
  std::vector<std::future<void>> others;
  for (int i = 1; i < std::min<int64_t>(threads, count); ++i)
    others.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& other : others) other.get();
}

// Several running sums, so that each addition need not wait for the last.
double dot(const float* a, const float* b, int64_t count) {
  std::array<double, 8> sums{};
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
#pragma GCC unroll 8
    for (int j = 0; j < 8; ++j) sums[j] += static_cast<double>(a[i + j]) * b[i + j];
  }
  double sum = 0;
  for (; i < count; ++i) sum += static_cast<double>(a[i]) * b[i];
  for (const double part : sums) sum += part;
  return sum;
}

double activate(Activation activation, double x) {
  switch (activation) {
    case Activation::kGelu:
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Activation::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::kRelu:
      return std::max(x, 0.0);
    case Activation::kTanh:
      return std::tanh(x);
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kQuickGelu:
      return x / (1 + std::exp(-1.702 * x));
    case Activation::kNone:
      break;
  }
  return x;
}

namespace {

// `column` holds a sequence's values from place `first` on.
double pool(Pooling pooling, const std::vector<float>& column, int first) {
  double sum = 0;
  double weights = 0;
  for (int i = 0; i < std::ssize(column); ++i) {
    const double weight = pooling == Pooling::kWeightedMean ? first + i + 1 : 1;
    sum += weight * column[i];
    weights += weight;
  }
  switch (pooling) {
    case Pooling::kFirst:
      return column.front();
    case Pooling::kLast:
      return column.back();
    case Pooling::kMax:
      return std::ranges::max(column);
    case Pooling::kSumOverRootLength:
      return sum / std::sqrt(weights);
    case Pooling::kMean:
    case Pooling::kWeightedMean:
      break;
  }
  return sum / weights;
}

}  // namespace

Evaluation::Evaluation(const Batch& batch, BatchShape shape, DType precision, int threads, HostCache* cache)
    : batch_(batch), shape_(std::move(shape)), precision_(precision), threads_(threads), cache_(cache) {}

void Evaluation::run(const Step& step) {
  Matrix out{.columns = step.out.columns, .kind = step.out.rows};
  out.values.resize(rows(step.out.rows) * out.columns);
  std::visit([&](const auto& op) { this->compute(op, out); }, step.op);
  results_.resize(step.out.id + 1);
  results_.back() = std::move(out);
}

std::vector<float> Evaluation::read(Value value) const {
  std::vector<float> values;
  for (int r = 0; r < rows(value.rows); ++r)
    values.insert(values.end(), row(value, r), row(value, r) + value.columns);
  return values;
}

int64_t Evaluation::sequence_of(Rows kind, int64_t row) const {
  if (kind == Rows::kSequences) return row;
  const std::vector<int>& offsets = kind == Rows::kTokens ? shape_.offsets : shape_.pictures.at(kind).offsets;
  return std::ranges::upper_bound(offsets, row) - offsets.begin() - 1;
}

const float* Evaluation::row(Value value, int64_t index) const {
  const Matrix& matrix = results_[value.id];
  return &matrix.values[index * matrix.columns + value.first_column];
}

float Evaluation::round(double value) const {
  auto result = static_cast<float>(value);
  if (precision_ == DType::kF32) return result;
  uint16_t bits = 0;
  from_floats(precision_, &result, &bits, 1);
  to_floats(precision_, &bits, &result, 1);
  return result;
}

void Evaluation::round(std::vector<float>& values) const {
  if (precision_ == DType::kF32) return;
  for (float& value : values) value = round(value);
}

std::vector<float> Evaluation::rounded(const Tensor& tensor) const {
  std::vector<float> values = tensor.floats();
  round(values);
  return values;
}

std::vector<float> Evaluation::rounded_row(const Tensor& tensor, int64_t row) const {
  std::vector<float> values(tensor.columns);
  tensor.read_row(row, values.data());
  round(values);
  return values;
}

void Evaluation::add(Value residual, Matrix& out) const {
  parallel_for(threads_, rows(residual.rows), [&](int64_t r) {
    for (int c = 0; c < out.columns; ++c) out.row(r)[c] = round(out.row(r)[c] + row(residual, r)[c]);
  });
}

void Evaluation::normalize(const NormWeights& norm, Matrix& out, int first_column, int pieces) const {
  const auto columns = static_cast<int>(norm.gain.columns);
  const std::vector<float> gain = rounded(norm.gain);
  const std::vector<float> bias = norm.bias ? rounded(norm.bias) : std::vector<float>(columns);
  const double one = norm.kind == NormKind::kGemma ? 1 : 0;
  parallel_for(threads_, out.rows() * pieces, [&](int64_t piece) {
    float* x = out.row(piece / pieces) + first_column + piece % pieces * columns;
    const double mean = norm.subtracts_mean() ? std::accumulate(x, x + columns, 0.0) / columns : 0;
    double variance = 0;
    for (int c = 0; c < columns; ++c) variance += (x[c] - mean) * (x[c] - mean);
    const double deviation = std::sqrt(variance / columns + norm.epsilon);
    for (int c = 0; c < columns; ++c) x[c] = round((x[c] - mean) / deviation * (one + gain[c]) + bias[c]);
  });
}

void Evaluation::rotate(const Linear& op, Matrix& out) const {
  const Rotary& rotary = op.rotary;
  const int size = rotary.head_size();
  const auto query_heads = static_cast<int>(op.weights[0].matrix.rows / size);
  const auto key_heads = static_cast<int>(op.weights[1].matrix.rows / size);
  if (rotary.query_norm) {
    normalize(rotary.query_norm, out, 0, query_heads);
    normalize(rotary.key_norm, out, query_heads * size, key_heads);
  }
  parallel_for(threads_, out.rows(), [&](int64_t r) {
    const auto place = static_cast<float>(r - shape_.offsets[sequence_of(Rows::kTokens, r)]);
    for (int i = 0; i < size / 2; ++i) {
      const double angle = place * rotary.frequencies[i];  // An fp32 product, as the models were trained.
      const double cos = round(std::cos(angle));
      const double sin = round(std::sin(angle));
      for (int head = 0; head < query_heads + key_heads; ++head) {
        float& x = out.row(r)[head * size + i];
        float& y = out.row(r)[head * size + i + size / 2];
        std::tie(x, y) =
            std::pair(round(round(x * cos) - round(y * sin)), round(round(y * cos) + round(x * sin)));
      }
    }
  });
}

void Evaluation::compute(const Input& /*op*/, Matrix& out) {
  std::ranges::copy(batch_.inputs[inputs_taken_++], out.values.begin());
  round(out.values);
  out.given = true;
}

void Evaluation::compute(const Embed& op, Matrix& out) const {
  parallel_for(threads_, sequences(), [&](int64_t s) {
    const Sequence& sequence = batch_.sequences[s];
    int position = op.padding_id.value_or(-1);
    for (int t = 0; t < sequence.length; ++t) {
      float* x = out.row(shape_.offsets[s] + t);
      const auto add_row = [&](const Tensor& table, int index, double scale = 1) {
        const std::vector<float> term = rounded_row(table, index);
        for (int c = 0; c < out.columns; ++c) x[c] = round(x[c] + scale * term[c]);
      };
      add_row(op.words, sequence.ids[t], op.scale);
      if (op.types) add_row(op.types, sequence.type_ids.empty() ? 0 : sequence.type_ids[t]);
      if (op.positions)
        add_row(op.positions, sequence.ids[t] == op.padding_id ? sequence.ids[t] : ++position);
    }
  });
  if (op.norm) normalize(op.norm, out);
}

void Evaluation::compute(const Resize& op, Matrix& out) const {
  const int across = op.width / op.patch;
  parallel_for(threads_, sequences(), [&](int64_t s) {
    const ImageView& image = batch_.sequences[s].image;
    std::vector<uint8_t> pixels(size_t{3} * op.width * op.height);
    if (image.values == nullptr) resize_on_host(image, op, pixels.data());
    for (int patch = 0; patch < op.rows_an_image() - op.leading_rows; ++patch) {
      for (int column = 0; column < op.columns(); ++column) {
        const int channel = column / (op.patch * op.patch);
        const int64_t y = patch / across * op.patch + column / op.patch % op.patch;
        const int64_t x = patch % across * op.patch + column % op.patch;
        const double byte = pixels[3 * (y * op.width + x) + channel];
        out.row(shape_.offsets[s] + op.leading_rows + patch)[column] =
            round(image.values != nullptr ? image.values[(int64_t{channel} * op.height + y) * op.width + x]
                                          : byte * op.scale[channel] + op.shift[channel]);
      }
    }
  });
}

Evaluation::Multiplier Evaluation::multiplier(const Linear& op) const {
  if (!op.quantization) {
    return [this, in = op.in](const Tensor& matrix, int64_t output) {
      const std::vector<float> weights = rounded_row(matrix, output);
      std::vector<double> sums(rows(in.rows));
      for (int r = 0; r < std::ssize(sums); ++r) sums[r] = dot(row(in, r), weights.data(), in.columns);
      return sums;
    };
  }
  const Quantization& how = *op.quantization;
  std::vector<ByteRow> input(rows(op.in.rows));
  for (int r = 0; r < std::ssize(input); ++r) {
    input[r] = input_bytes(how, row(op.in, r));
    if (flips_bytes_ && !results_[op.in.id].given) flip_largest(how, input[r]);
  }
  return [this, &how, input = std::move(input)](const Tensor& matrix, int64_t output) {
    std::vector<float> stored(matrix.columns);
    matrix.read_row(output, stored.data());
    const ByteRow weights = weight_bytes(how, stored);
    std::vector<double> sums(input.size());
    for (size_t r = 0; r < sums.size(); ++r)
      sums[r] = multiply(how, input[r], weights, precision_ != DType::kF32);
    return sums;
  };
}

void Evaluation::compute(const Linear& op, Matrix& out) const {
  const Multiplier times_input = multiplier(op);
  int64_t first_column = 0;
  for (const LinearWeights& part : op.weights) {
    const bool is_gated_value = op.gated && &part == &op.weights.back();
    const std::vector<float> bias = part.bias ? rounded(part.bias) : std::vector<float>(part.matrix.rows);
    // Threads take whole cache lines of the result.
    constexpr int64_t kGroup = 16;
    parallel_for(threads_, (part.matrix.rows + kGroup - 1) / kGroup, [&](int64_t group) {
      for (int64_t c = group * kGroup; c < std::min((group + 1) * kGroup, part.matrix.rows); ++c) {
        const std::vector<double> sums = times_input(part.matrix, c);
        for (int r = 0; r < std::ssize(sums); ++r) {
          const float sum = round(sums[r] + bias[c]);
          float& x = out.row(r)[first_column + c];
          x = round(is_gated_value ? x * sum : activate(op.activation, sum));
        }
      }
    });
    if (!op.gated) first_column += part.matrix.rows;
  }
  if (op.rotary) rotate(op, out);
  if (op.residual) add(op.residual, out);
  if (op.positions) {
    const std::vector<float> table = rounded(op.positions);
    for (size_t i = 0; i < out.values.size(); ++i)
      out.values[i] = round(out.values[i] + table[i % table.size()]);
  }
  if (op.norm) normalize(op.norm, out);
}

void Evaluation::compute(const Norm& op, Matrix& out) const {
  Matrix sum{op.in.columns, read(op.in)};
  if (op.inner) normalize(op.inner, sum);
  if (op.residual) add(op.residual, sum);
  for (int64_t r = 0; r < sum.rows(); ++r) {
    std::copy_n(sum.row(r), sum.columns, out.row(r));
    if (op.keeps_sum) std::copy_n(sum.row(r), sum.columns, out.row(r) + sum.columns);
  }
  normalize(op.weights, out);
}

void Evaluation::attend(const float* query, std::span<const Key> keys, int size, float scale,
                        float* out) const {
  std::vector<double> weights(keys.size());
  for (size_t i = 0; i < keys.size(); ++i)
    weights[i] = round(round(scale * dot(query, keys[i].key, size)) + keys[i].bias);
  const double largest = std::ranges::max(weights);
  double total = 0;
  for (double& weight : weights) {
    weight = std::exp(weight - largest);
    total += weight;
  }
  std::vector<double> sums(size);
  for (size_t i = 0; i < keys.size(); ++i) {
    const double probability = round(weights[i] / total);
    for (int c = 0; c < size; ++c) sums[c] += probability * keys[i].value[c];
  }
  for (int c = 0; c < size; ++c) out[c] = round(sums[c]);
}

void Evaluation::compute(const Attention& op, Matrix& out) const {
  const int size = op.head_size();
  const std::vector<float> bias = op.bias ? rounded(op.bias) : std::vector<float>(op.heads);
  const int bias_reach = op.bias_reach();
  parallel_for(threads_, rows(op.q.rows), [&](int64_t r) {
    const int64_t s = sequence_of(op.q.rows, r);
    const auto place = static_cast<int>(r - first_row(op.q.rows, s));
    const int first = first_row(op.k.rows, s);
    const int length = first_row(op.k.rows, s + 1) - first;
    std::vector<Key> keys;  // Those that the query sees.
    for (int head = 0; head < op.heads; ++head) {
      const int key_head = head / (op.heads / op.key_heads);
      const Value k = op.k.slice(key_head * size, size);
      const Value v = op.v.slice(key_head * size, size);
      const float* by_distance = &bias[head * (2 * bias_reach + 1) + bias_reach];
      keys.clear();
      for (int t = 0; t < length; ++t) {
        if ((op.causal && t > place) || (op.reach && std::abs(t - place) > *op.reach)) continue;
        keys.push_back({row(k, first + t), row(v, first + t),
                        by_distance[std::clamp(t - place, -bias_reach, bias_reach)]});
      }
      attend(row(op.q.slice(head * size, size), r), keys, size, op.scale, out.row(r) + int64_t{head} * size);
    }
  });
}

void Evaluation::compute(const Pool& op, Matrix& out) const {
  parallel_for(threads_, sequences(), [&](int64_t s) {
    const int first = first_row(op.in.rows, s);
    const int length = first_row(op.in.rows, s + 1) - first;
    const int skipped = op.skips_prompt && op.in.rows == Rows::kTokens ? batch_.sequences[s].prompt_rows : 0;
    float* x = out.row(s);
    std::vector<float> column(length - skipped);
    for (int c = 0; c < out.columns; ++c) {
      for (int t = skipped; t < length; ++t) column[t - skipped] = row(op.in, first + t)[c % op.in.columns];
      const int result = c / op.in.columns;
      x[c] = round(pool(result == 0 ? op.pooling : op.also[result - 1], column, skipped));
    }
    if (op.normalize && batch_.sequences[s].normalize) {
      const double norm = std::max(std::sqrt(dot(x, x, out.columns)), 1e-12);
      for (int c = 0; c < out.columns; ++c) x[c] = round(x[c] / norm);
    }
  });
}

}  // namespace fuseline::reference
