#include "kernels/include/pass.h"

#include <algorithm>
#include <cmath>
#include <ranges>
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
  if (norm.bias) require_shape(op, "the norm's bias", norm.bias, 1, columns);
}

void require(bool holds, std::string_view op, std::string_view rule) {
  if (!holds) fail(Code::kInvalidArgument, "{}: {}", op, rule);
}

void require_rotary(const Linear& op) {
  const Rotary& rotary = op.rotary;
  const auto has_whole_heads = [&](const LinearWeights& part) {
    return part.matrix.rows % rotary.head_size() == 0;
  };
  require(op.weights.size() == 3 && std::ranges::all_of(op.weights, has_whole_heads), op.name,
          "rotary positions need the weights of Q, K and V, each of whole heads");
  require(op.in.rows == Rows::kTokens && op.activation == Activation::kNone && !op.gated, op.name,
          "rotary positions need a row a token, and no activation or gate");
  if (!rotary.query_norm && !rotary.key_norm) return;
  for (const NormWeights* norm : {&rotary.query_norm, &rotary.key_norm}) {
    require_norm(op.name, *norm, rotary.head_size());
    require(!norm->subtracts_mean() && !norm->bias && norm->epsilon == rotary.query_norm.epsilon, op.name,
            "the heads' norms must be of an RMS kind, with no bias and the same epsilon");
  }
  require(!op.weights[0].bias && !op.weights[1].bias, op.name, "heads with a norm can have no bias");
}

void require_quantization(const Linear& op, const Quantization& how) {
  if (std::ssize(how.factors) != op.in.columns || std::ssize(how.offsets) != op.in.columns) {
    fail(Code::kInvalidArgument, "{}: a quantisation must have {} factors and offsets, not {} and {}",
         op.name, op.in.columns, how.factors.size(), how.offsets.size());
  }
  require(
      std::ranges::all_of(how.factors, [](float factor) { return std::isnormal(factor) && factor > 0; }) &&
          std::ranges::all_of(how.offsets, [](float offset) { return std::isfinite(offset); }),
      op.name, "a quantisation's factors must be positive, and they and its offsets finite");
  require(how.scales != Scales::kBlock || (how.type == ByteType::kInt8 && !op.gated && !op.rotary), op.name,
          "scales by block need int8, and no gate or rotary positions");
}

void require_like(std::string_view op, std::string_view what, Value value, int columns, Rows rows) {
  if (value.columns != columns) {
    fail(Code::kInvalidArgument, "{}: {} must have {} columns, not {}", op, what, columns, value.columns);
  }
  if (value.rows != rows) {
    fail(Code::kInvalidArgument, "{}: {} must have a row a {}", op, what,
         rows == Rows::kTokens      ? "token"
         : rows == Rows::kSequences ? "sequence"
                                    : "pixel of the same grid");
  }
}

// Checks the axis too.
PixelGrid::Axis grid_axis(const Conv& op, const ConvAxis& axis) {
  constexpr int kLargest = 1024;
  require(std::min({axis.size, axis.stride, axis.dilation}) >= 1 && std::min(axis.before, axis.after) >= 0 &&
              std::max({axis.size, axis.stride, axis.dilation, axis.before, axis.after}) <= kLargest,
          op.name, "a kernel's size, stride and dilation must be from 1 to 1024, and its padding from 0");
  return {op.upsamples ? 2 : 1, axis.before + axis.after - axis.span() + axis.stride, axis.stride};
}

float attention_scale(std::string_view op, float scale, int head_size) {
  if (!(scale >= 0)) fail(Code::kInvalidArgument, "{}: the scale must be positive, not {}", op, scale);
  return scale > 0 ? scale : 1 / std::sqrt(static_cast<float>(head_size));
}

}  // namespace

std::vector<float> NormWeights::factors() const {
  std::vector<float> values = gain.floats();
  for (float& value : values) value += kind == NormKind::kGemma ? 1 : 0;
  return values;
}

std::vector<float> NormWeights::offsets() const {
  return bias ? bias.floats() : std::vector<float>(gain.columns);
}

std::vector<Value> Step::reads() const {
  std::vector<Value> values;
  if (const auto* linear = std::get_if<Linear>(&op)) values = {linear->in, linear->residual};
  if (const auto* norm = std::get_if<Norm>(&op)) values = {norm->in, norm->residual};
  if (const auto* attention = std::get_if<Attention>(&op))
    values = {attention->q, attention->k, attention->v};
  if (const auto* pool = std::get_if<Pool>(&op)) values = {pool->in};
  if (const auto* conv = std::get_if<Conv>(&op)) values = {conv->in, conv->residual};
  if (const auto* norm = std::get_if<GroupNorm>(&op)) values = {norm->in};
  if (const auto* store = std::get_if<StoreSource>(&op)) values = {store->k, store->v};
  if (const auto* cached = std::get_if<CachedAttention>(&op)) values = {cached->q, cached->k, cached->v};
  if (const auto* choose = std::get_if<Choose>(&op)) values = {choose->logits};
  std::erase_if(values, [](const Value& value) { return !value; });
  return values;
}

bool Step::stores() const {
  const auto* cached = std::get_if<CachedAttention>(&op);
  return std::holds_alternative<StoreSource>(op) || std::holds_alternative<Choose>(op) ||
         (cached != nullptr && cached->k);
}

void Pass::require_known(std::string_view op, Value value) const {
  if (!value || value.id >= std::ssize(steps_) || value.first_column < 0 || value.columns < 1 ||
      value.first_column + value.columns > steps_[value.id].out.columns) {
    fail(Code::kInvalidArgument, "{}: a value is missing, or is no part of an earlier step's result", op);
  }
}

Value Pass::add(Op op, std::string_view name, int columns, Rows rows) {
  Step step{std::move(op), {.id = static_cast<int>(steps_.size()), .columns = columns, .rows = rows}, name};
  if (columns < 1 && !step.stores())
    fail(Code::kInvalidArgument, "{}: the result would have no columns", name);
  for (const Value& value : step.reads()) require_known(name, value);
  steps_.push_back(std::move(step));
  return steps_.back().out;
}

Value Pass::input(Input op) { return add(op, "input", op.columns, op.rows); }

Value Pass::embed(Embed op) {
  const auto hidden = static_cast<int>(op.words.columns);
  require_shape("embed", "the word table", op.words, op.words.rows, hidden);
  if (op.positions) require_shape("embed", "the position table", op.positions, op.positions.rows, hidden);
  if (op.types) require_shape("embed", "the type table", op.types, op.types.rows, hidden);
  if (op.norm) require_norm("embed", op.norm, hidden);
  require(!op.padding_id || (*op.padding_id >= 0 && *op.padding_id + 1 < op.positions.rows), "embed",
          "the position table must have rows after the padding id's");
  return add(std::move(op), "embed", hidden, Rows::kTokens);
}

Value Pass::resize(Resize op) {
  if (op.patch < 1 || op.width < op.patch || op.height < op.patch || op.leading_rows < 0) {
    fail(Code::kInvalidArgument, "resize: a {}x{} image cannot be cut into patches of {}", op.width,
         op.height, op.patch);
  }
  const bool stretches = op.uncropped_width != 0 || op.uncropped_height != 0;
  require(op.short_side == 0 || !stretches, "resize", "give a short side or an uncropped size, not both");
  require((op.short_side == 0 || op.short_side >= std::max(op.width, op.height)) &&
              (!stretches || (op.uncropped_width >= op.width && op.uncropped_height >= op.height)),
          "resize", "the crop must fit in the resized image");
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
  require(!op.residual || !op.positions, name, "give a residual or positions, not both");
  if (op.norm) require_norm(name, op.norm, columns);
  require(!(op.gated || op.rotary) || !(op.residual || op.positions || op.norm), name,
          "a gate or rotary positions go with no residual, position table or norm");
  if (op.rotary) require_rotary(op);
  if (op.quantization) require_quantization(op, *op.quantization);
  if (op.gated) {
    require(op.weights.size() == 2 && op.weights[0].matrix.rows == op.weights[1].matrix.rows, name,
            "a gate needs two matrices of one shape");
    columns /= 2;
  }
  return add(std::move(op), name, columns, rows);
}

Value Pass::feed_forward(FeedForward op) {
  const bool gated = static_cast<bool>(op.gate.matrix);
  const Value wide = linear({.name = "linear_up",
                             .in = op.in,
                             .weights = gated ? std::vector{op.gate, op.up} : std::vector{op.up},
                             .activation = op.activation,
                             .gated = gated});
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
  if (op.inner) require_norm("norm", op.inner, in.columns);
  const int columns = in.columns * (op.keeps_sum ? 2 : 1);
  return add(std::move(op), "norm", columns, in.rows);
}

Value Pass::attention(Attention op) {
  for (const Value& value : {op.q, op.k, op.v}) require_known("attention", value);
  if (op.key_heads == 0) op.key_heads = op.heads;
  if (op.heads < 1 || op.key_heads < 1 || op.q.columns % op.heads != 0 || op.heads % op.key_heads != 0) {
    fail(Code::kInvalidArgument, "attention: {} columns do not divide into {} heads with {} key heads",
         op.q.columns, op.heads, op.key_heads);
  }
  const Rows keys = op.q.rows == Rows::kSequences ? Rows::kTokens : op.q.rows;
  require_like("attention", "k", op.k, op.key_heads * op.head_size(), keys);
  require_like("attention", "v", op.v, op.k.columns, keys);
  op.scale = attention_scale("attention", op.scale, op.head_size());
  require(op.reach.value_or(0) >= 0, "attention", "the reach cannot be negative");
  if (op.bias) require_shape("attention", "the bias", op.bias, op.heads, 2 * op.bias_reach() + 1);
  return add(op, "attention", op.q.columns, op.q.rows);
}

Value Pass::pool(Pool op) {
  require_known("pool", op.in);
  require(op.also.empty() || !op.normalize, "pool", "several results need a second step to be normalised");
  return add(op, "pool", op.in.columns * static_cast<int>(1 + op.also.size()), Rows::kSequences);
}

Rows Pass::rows_of(const PixelGrid& grid) {
  if (grid == PixelGrid{.from = grid.from}) return grid.from;
  const int64_t index = std::ranges::find(grids_, grid) - grids_.begin();
  const int64_t kind = static_cast<int>(Rows::kFirstGrid) + index;
  require(kind <= UINT8_MAX, "conv", "a pass may have pictures of at most 255 sizes");
  if (index == std::ssize(grids_)) grids_.push_back(grid);
  return static_cast<Rows>(kind);
}

Value Pass::conv(Conv op) {
  const std::string_view name = op.name;
  require_known(name, op.in);
  require(op.in.rows != Rows::kSequences, name, "the input must have a row a pixel");
  const PixelGrid grid{op.in.rows, grid_axis(op, op.across), grid_axis(op, op.down)};
  const auto columns = static_cast<int>(op.weights.matrix.rows);
  require_shape(name, "the matrix", op.weights.matrix, columns,
                int64_t{op.in.columns} * op.down.size * op.across.size);
  if (op.weights.bias) require_shape(name, "the bias", op.weights.bias, 1, columns);
  const Rows rows = rows_of(grid);
  if (op.residual) require_like(name, "the residual", op.residual, columns, rows);
  return add(std::move(op), name, columns, rows);
}

Value Pass::group_norm(GroupNorm op) {
  const Value in = op.in;
  require_known("group_norm", in);
  if (op.groups < 1 || in.columns % op.groups != 0)
    fail(Code::kInvalidArgument, "group_norm: {} columns do not divide into {} groups", in.columns,
         op.groups);
  require_norm("group_norm", op.weights, in.columns);
  require(op.weights.subtracts_mean() &&
              (op.activation == Activation::kNone || op.activation == Activation::kSilu),
          "group_norm", "the norm must subtract the mean, and the only activation is SiLU");
  return add(std::move(op), "group_norm", in.columns, in.rows);
}

Value Pass::store_source(StoreSource op) {
  for (const Value& value : {op.k, op.v}) {
    require_known("store_source", value);
    require_like("store_source", "each of k and v", value, op.k.columns, Rows::kTokens);
  }
  return add(op, "store_source", 0, Rows::kTokens);
}

Value Pass::embed_choice(EmbedChoice op) {
  const auto hidden = static_cast<int>(op.words.columns);
  require_shape("embed", "the word table", op.words, op.words.rows, hidden);
  require(op.start_id >= 0 && op.start_id < op.words.rows, "embed", "the start token must be in the table");
  return add(std::move(op), "embed", hidden, Rows::kTokens);
}

Value Pass::cached_attention(CachedAttention op) {
  const bool appends = op.k || op.v;
  const std::string_view name = appends ? "attention_self" : "attention_source";
  const int columns = op.q.columns;
  for (const Value& value : appends ? std::vector{op.q, op.k, op.v} : std::vector{op.q}) {
    require_known(name, value);
    require_like(name, "each of q, k and v", value, columns, Rows::kTokens);
  }
  if (op.heads < 1 || columns % op.heads != 0)
    fail(Code::kInvalidArgument, "{}: {} columns do not divide into {} heads", name, columns, op.heads);
  op.scale = attention_scale(name, op.scale, op.head_size());
  require(appends || !op.bias, name, "a source has no bias");
  if (op.bias) require_shape(name, "the bias", op.bias, op.heads, std::max<int64_t>(op.bias.columns, 1));
  return add(std::move(op), name, columns, Rows::kTokens);
}

Value Pass::choose(Choose op) {
  require_known("choose", op.logits);
  require_like("choose", "the logits", op.logits, op.logits.columns, Rows::kTokens);
  require(
      std::ranges::none_of(steps_, [](const Step& step) { return std::holds_alternative<Choose>(step.op); }),
      "choose", "a pass may choose only once");
  return add(op, "choose", 0, Rows::kTokens);
}

void Pass::quantize(int step, Quantization how) {
  auto* op = step >= 0 && step < std::ssize(steps_) ? std::get_if<Linear>(&steps_[step].op) : nullptr;
  if (op == nullptr) fail(Code::kInvalidArgument, "quantize: step {} is no linear one", step);
  require_quantization(*op, how);
  op->quantization = std::move(how);
}

void Pass::output(Value value) {
  require_known("output", value);
  outputs_.push_back(value);
  optional_.push_back(false);
}

void Pass::optional_output(Value value) {
  output(value);
  optional_.back() = true;
}

std::vector<bool> Pass::optional_steps() const {
  const auto leading_to = [&](bool optional) {
    std::vector<bool> leads(steps_.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (optional_[i] == optional) leads[outputs_[i].id] = true;
    }
    for (const Step& step : std::views::reverse(steps_)) {
      if (!optional && step.stores()) leads[step.out.id] = true;
      if (!leads[step.out.id]) continue;
      for (const Value& value : step.reads()) leads[value.id] = true;
    }
    return leads;
  };
  std::vector<bool> optional = leading_to(true);
  const std::vector<bool> needed = leading_to(false);
  for (size_t i = 0; i < optional.size(); ++i) optional[i] = optional[i] && !needed[i];
  return optional;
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
