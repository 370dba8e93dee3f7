#include "kernels/include/pass.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/status.h"

namespace fuseline {
namespace {

void require_shape(std::string_view op, std::string_view what, const Tensor& tensor, int64_t rows,
                   int64_t columns) {
  if (!tensor || rows < 1 || tensor.rows != rows || tensor.columns != columns) {
    fail(Code::kInvalidArgument, "{}: {} must be {}x{}, not {}x{}", op, what, std::max<int64_t>(rows, 1),
         columns, tensor.rows, tensor.columns);
  }
}

void require_norm(std::string_view op, const NormWeights& norm, int columns) {
  require_shape(op, "the norm's gain", norm.gain, 1, columns);
  require_shape(op, "the norm's bias", norm.bias, 1, columns);
}

void require_like(std::string_view op, std::string_view what, Value value, int columns, Rows rows) {
  if (value.columns != columns) {
    fail(Code::kInvalidArgument, "{}: {} must have {} columns, not {}", op, what, columns, value.columns);
  }
  if (value.rows != rows) {
    fail(Code::kInvalidArgument, "{}: {} must have a row a {}", op, what,
         rows == Rows::kTokens ? "token" : "sequence");
  }
}

}  // namespace

std::vector<Value> Step::reads() const {
  std::vector<Value> values;
  if (const auto* linear = std::get_if<Linear>(&op)) values = {linear->in, linear->residual};
  if (const auto* norm = std::get_if<Norm>(&op)) values = {norm->in, norm->residual};
  if (const auto* attention = std::get_if<Attention>(&op))
    values = {attention->q, attention->k, attention->v};
  if (const auto* pool = std::get_if<Pool>(&op)) values = {pool->in};
  std::erase_if(values, [](const Value& value) { return !value; });
  return values;
}

void Pass::require_known(std::string_view op, Value value) const {
  if (!value || value.id >= std::ssize(steps_) || value.first_column < 0 || value.columns < 1 ||
      value.first_column + value.columns > steps_[value.id].out.columns) {
    fail(Code::kInvalidArgument, "{}: a value is missing, or is no part of an earlier step's result", op);
  }
}

Value Pass::add(Op op, std::string_view name, int columns, Rows rows) {
  if (columns < 1) fail(Code::kInvalidArgument, "{}: the result would have no columns", name);
  Step step{std::move(op), {.id = static_cast<int>(steps_.size()), .columns = columns, .rows = rows}, name};
  for (const Value& value : step.reads()) require_known(name, value);
  steps_.push_back(std::move(step));
  return steps_.back().out;
}

Value Pass::input(Input op) { return add(op, "input", op.columns, op.rows); }

Value Pass::embed(Embed op) {
  const auto hidden = static_cast<int>(op.words.columns);
  require_shape("embed", "the word table", op.words, op.words.rows, hidden);
  require_shape("embed", "the position table", op.positions, op.positions.rows, hidden);
  if (op.types) require_shape("embed", "the type table", op.types, op.types.rows, hidden);
  require_norm("embed", op.norm, hidden);
  return add(std::move(op), "embed", hidden, Rows::kTokens);
}

Value Pass::resize(Resize op) {
  if (op.patch < 1 || op.width < op.patch || op.height < op.patch || op.leading_rows < 0) {
    fail(Code::kInvalidArgument, "resize: a {}x{} image cannot be cut into patches of {}", op.width,
         op.height, op.patch);
  }
  return add(op, "resize", op.columns(), Rows::kTokens);
}

Value Pass::linear(Linear op) {
  const std::string_view name = op.name;
  require_known(name, op.in);
  int columns = 0;
  for (const LinearWeights& part : op.weights) {
    require_shape(name, "the matrix", part.matrix, part.matrix.rows, op.in.columns);
    if (part.bias) require_shape(name, "the bias", part.bias, 1, part.matrix.rows);
    columns += static_cast<int>(part.matrix.rows);
  }
  const Rows rows = op.in.rows;
  if (op.residual) require_like(name, "the residual", op.residual, columns, rows);
  if (op.positions) require_shape(name, "the position table", op.positions, op.positions.rows, columns);
  if (op.residual && op.positions)
    fail(Code::kInvalidArgument, "{}: give a residual or positions, not both", name);
  if (op.norm) require_norm(name, op.norm, columns);
  return add(std::move(op), name, columns, rows);
}

Value Pass::feed_forward(FeedForward op) {
  const Value wide =
      linear({.name = "linear_up", .in = op.in, .weights = {std::move(op.up)}, .activation = op.activation});
  return linear({.name = "linear_down",
                 .in = wide,
                 .weights = {std::move(op.down)},
                 .residual = op.residual,
                 .norm = std::move(op.norm)});
}

Value Pass::norm(Norm op) {
  const Value in = op.in;
  require_known("norm", in);
  if (op.residual) require_like("norm", "the residual", op.residual, in.columns, in.rows);
  require_norm("norm", op.weights, in.columns);
  return add(std::move(op), "norm", in.columns, in.rows);
}

Value Pass::attention(Attention op) {
  for (const Value& value : {op.q, op.k, op.v}) require_known("attention", value);
  if (op.key_heads == 0) op.key_heads = op.heads;
  if (op.heads < 1 || op.key_heads < 1 || op.q.columns % op.heads != 0 || op.heads % op.key_heads != 0) {
    fail(Code::kInvalidArgument, "attention: {} columns do not divide into {} heads with {} key heads",
         op.q.columns, op.heads, op.key_heads);
  }
  require_like("attention", "k", op.k, op.key_heads * op.head_size(), Rows::kTokens);
  require_like("attention", "v", op.v, op.k.columns, Rows::kTokens);
  if (op.scale == 0) op.scale = 1 / std::sqrt(static_cast<float>(op.head_size()));
  if (!(op.scale > 0))
    fail(Code::kInvalidArgument, "attention: the scale must be positive, not {}", op.scale);
  return add(op, "attention", op.q.columns, op.q.rows);
}

Value Pass::pool(Pool op) {
  require_known("pool", op.in);
  return add(op, "pool", op.in.columns, Rows::kSequences);
}

void Pass::output(Value value) {
  require_known("output", value);
  outputs_.push_back(value);
}

std::vector<int> Pass::last_uses() const {
  const auto end = static_cast<int>(steps_.size());
  std::vector<int> last(steps_.size());
  for (int i = 0; i < end; ++i) {
    last[i] = std::holds_alternative<Input>(steps_[i].op) ? end : i;
    for (const Value& value : steps_[i].reads()) last[value.id] = std::max(last[value.id], i);
  }
  for (const Value& value : outputs_) last[value.id] = end;
  return last;
}

}  // namespace fuseline
