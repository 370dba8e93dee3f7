#include "kernels/gpu/host/plan.h"

#include <algorithm>

#include "base/status.h"
#include "kernels/gpu/gemm.h"
#include "kernels/gpu/host/plan_ops.h"

namespace fuseline::gpu {
namespace {

RotaryArgs rotary_of(const Step& step, const Linear& op) {
  if (!op.rotary) return {};
  const int size = op.rotary.head_size();
  const bool normed = static_cast<bool>(op.rotary.query_norm);
  if (normed ? !takes_normed_head(size) : !takes_rotary_head(size)) {
    fail(Code::kUnsupported, "{}: on a GPU the size of a head with {}, not {}; use --device cpu", step.name,
         normed ? "a norm must be 64, 128 or 256" : "rotary positions must be a multiple of 16", size);
  }
  return {.head_size = size,
          .turned_columns = static_cast<int>(op.weights[0].matrix.rows + op.weights[1].matrix.rows),
          .normed = normed,
          .epsilon = op.rotary.query_norm.epsilon};
}

// For the kernels that hold a whole row.
void require_width(const Step& step, const Value& value, int widest) {
  if (value.columns > widest)
    fail(Code::kUnsupported, "{}: on a GPU a row may have {} columns, not {}", step.name, widest,
         value.columns);
}

// Where a kernel stores bytes, and how it smooths them.
struct ByteTarget {
  BytesPlace place;
  const float* factors = nullptr;
  const float* offsets = nullptr;

  Quantizer in(std::byte* arena) const { return {place.in(arena), factors, offsets}; }
};

const Quantization& quantization_of(const Step& product) {
  return std::get<Linear>(product.op).quantization.value();
}

class Planner {
 public:
  Planner(const Pass& pass, bool guarded, Plan& plan)
      : pass_(pass), places_(pass, plan.rules, guarded), optional_(pass.optional_steps()), plan_(plan) {
    plan.buffers = places_.buffers();
    plan.arena_bytes = places_.arena_bytes();
    for (const Value& value : pass.outputs()) {
      plan.results.push_back(
          {plan.result_floats, value.columns, value.rows, pass.is_optional(plan.results.size())});
      plan.result_floats += static_cast<size_t>(plan.rules.most_rows(value.rows)) * value.columns;
    }
    written_.resize(plan.results.size());
  }

  void add_kernels() {
    for (const Step& step : pass_.steps()) std::visit([&](const auto& op) { add(step, op); }, step.op);
    for (size_t i = 0; i < written_.size(); ++i) {
      if (!written_[i]) add_result(pass_.outputs()[i], plan_.results[i]);
    }
  }

 private:
  NormConstants pending_constants(const Value& value) {
    return places_.pending(value) != nullptr ? plan_.weights.norm(*places_.pending(value)) : NormConstants{};
  }

  // The 8-bit product whose input the value's own kernel stores, if there is one.
  const Step* fed_by(const Value& value) const {
    const int id = places_.form(value).bytes_for;
    return id >= 0 ? &pass_.steps()[id] : nullptr;
  }

  ByteTarget byte_target(const Step* product) {
    if (product == nullptr) return {};
    const Quantization& how = quantization_of(*product);
    return {places_.bytes_for(*product), plan_.weights.constants(how.factors),
            plan_.weights.constants(how.offsets)};
  }

  // For a norm's kernel. If only bytes come of it, the smoothing joins its gain and bias.
  std::pair<NormConstants, ByteTarget> norm_to_bytes(const NormWeights& norm, const Step* product,
                                                     bool only_bytes) {
    if (!norm || !only_bytes) return {plan_.weights.norm(norm), byte_target(product)};
    return {plan_.weights.norm(norm, quantization_of(*product)), {places_.bytes_for(*product)}};
  }

  void append(const Step& step, Enqueue enqueue) {
    const WorkModel work(step, plan_.type, places_.form(step.out).only_bytes);
    plan_.kernels.push_back({step.name, work, std::move(enqueue), optional_[step.out.id]});
  }

  // For an 8-bit product whose input's own kernel does not store the bytes.
  void add_quantizer(const Step& product, const Value& value) {
    require_width(product, value, kWidestRow);
    const NormWeights* pending = places_.pending(value);
    const bool measures = places_.form(value).measured_by == product.out.id;
    const auto enqueue = [in = places_.of(value),
                          moments = measures ? places_.moments_to_read(value) : MomentsPlace{},
                          how = norm_to_bytes(pending != nullptr ? *pending : NormWeights{}, &product, true)](
                             const Launch& launch, const Frame& frame) {
      norm(launch, {.in = in.in(frame.arena),
                    .bytes = how.second.in(frame.arena),
                    .norm = how.first,
                    .merged_moments = moments.parts(frame.arena),
                    .rows = frame.rows(in.rows)});
    };
    plan_.kernels.push_back({pending != nullptr ? "norm" : "quantize",
                             WorkModel::quantizing(value, plan_.type), enqueue, optional_[product.out.id]});
  }

  void add(const Step& step, const Input& /*op*/) { plan_.inputs.push_back(places_.aligned(step, step.out)); }

  void add(const Step& step, const Embed& op) {
    require_width(step, step.out, kWidestRow);
    const Place out = places_.aligned(step, step.out);
    const EmbedArgs fixed = {.words = plan_.weights.table(op.words),
                             .positions = plan_.weights.table(op.positions),
                             .types = plan_.weights.table(op.types),
                             .scale = op.scale,
                             .norm = plan_.weights.norm(op.norm)};
    append(step, [=](const Launch& launch, const Frame& frame) {
      EmbedArgs args = fixed;
      args.tokens = frame.layout.tokens(frame.batch);
      args.out = out.in(frame.arena);
      args.rows = frame.rows(Rows::kTokens);
      embed(launch, args);
    });
  }

  void add(const Step& step, const Resize& op) {
    append(step, [op, out = places_.aligned(step, step.out)](const Launch& launch, const Frame& frame) {
      resize(launch, {.entries = frame.layout.images(frame.batch),
                      .data = reinterpret_cast<const uint8_t*>(frame.batch),
                      .patch = op.patch,
                      .patches_across = op.width / op.patch,
                      .patches_down = op.height / op.patch,
                      .leading_rows = op.leading_rows,
                      .scale = {op.scale[0], op.scale[1], op.scale[2]},
                      .shift = {op.shift[0], op.shift[1], op.shift[2]},
                      .out = out.in(frame.arena),
                      .images = frame.rows(Rows::kSequences)});
    });
  }

  void add(const Step& step, const Linear& op) {
    if (op.quantization && fed_by(op.in) != &step) add_quantizer(step, op.in);
    const Value halves = op.quantization ? Value{} : op.in;
    const BytesPlace in_bytes = places_.bytes_for(step);
    const ByteTarget out_bytes = byte_target(op.norm ? nullptr : fed_by(step.out));
    const Place in = op.quantization ? in_bytes.bytes : places_.aligned(step, halves);
    const Place residual = places_.aligned(step, op.residual);
    const Place out = places_.aligned(step, step.out);
    const MomentsPlace in_moments = places_.moments_to_read(op.residual ? op.residual : halves);
    const MomentsPlace out_moments = places_.moments_to_write(step.out);
    GemmArgs fixed = {.activation = op.activation,
                      .gated = op.gated,
                      .rotary = rotary_of(step, op),
                      .residual_period = static_cast<int>(op.positions.rows)};
    const PackedLinear packed =
        plan_.weights.linear(op, places_.pending(halves), places_.pending(op.residual));
    fixed.weights = packed.weights;
    fixed.products = packed.products;
    fixed.bias = packed.bias;
    fixed.gain = packed.gain;
    fixed.weight_scales = packed.scales;
    fixed.rotary.turns = packed.turns;
    append(step, [=](const Launch& launch, const Frame& frame) {
      // A graph serves any number of sequences, so their rows are guessed from a usual length.
      constexpr int kUsualLength = 64;
      const int guess = ceil_div(frame.layout.most_rows(Rows::kTokens), kUsualLength);
      GemmArgs args = fixed;
      args.in = in.in(frame.arena);
      args.in_bytes = in_bytes.in(frame.arena);
      args.out_bytes = out_bytes.in(frame.arena);
      args.rotary.tokens = frame.layout.tokens(frame.batch);
      args.residual = fixed.residual_period > 0 ? packed.positions : residual.in(frame.arena);
      args.moments = in_moments.in(frame.arena);
      args.out = out.in(frame.arena);
      args.out_moments = out_moments.parts(frame.arena);
      args.rows = frame.rows(out.rows);
      args.likely_rows = out.rows != Rows::kSequences ? args.rows.most : std::min(args.rows.most, guess);
      gemm(launch, args);
    });
    if (op.norm) {
      const Norm in_place = {.in = step.out, .weights = op.norm};
      add({in_place, step.out, "norm"}, in_place);
    }
  }

  void add(const Step& step, const Norm& op) {
    if (places_.pending(step.out) != nullptr) return;
    require_width(step, op.in, kWidestRow);
    const int columns = op.in.columns;
    const Place in = places_.of(op.in);
    const Place residual = places_.of(op.residual);
    const Place sum = places_.of(op.keeps_sum ? step.out.slice(columns, columns) : Value{});
    const bool only_bytes = places_.form(step.out).only_bytes;
    const Place out = places_.of(only_bytes ? Value{} : step.out.slice(0, columns));
    const NormConstants inner = plan_.weights.norm(op.inner);
    const auto how = norm_to_bytes(op.weights, fed_by(step.out), only_bytes);
    append(step, [=](const Launch& launch, const Frame& frame) {
      norm(launch, {.in = in.in(frame.arena),
                    .residual = residual.in(frame.arena),
                    .sum = sum.in(frame.arena),
                    .out = out.in(frame.arena),
                    .bytes = how.second.in(frame.arena),
                    .inner = inner,
                    .norm = how.first,
                    .rows = frame.rows(in.rows)});
    });
  }

  void add(const Step& step, const Attention& op) {
    const int widest =
        plan_.path == Path::kAmd || fed_by(step.out) != nullptr ? kWidestOrdinaryHead : kWidestHead;
    if (op.head_size() % kVector != 0 || op.head_size() > widest) {
      fail(Code::kUnsupported,
           "attention: on this GPU the head size must be a multiple of 8 up to {}, not {}; use --device cpu",
           widest, op.head_size());
    }
    const int reach = std::min(op.reach.value_or(KeyWindow::kAll), KeyWindow::kAll);
    const Tiling tiling = {
        queries_a_tile(plan_.path, op.head_size()), op.q.rows, {reach, op.causal ? 0 : reach}, op.k.rows};
    const size_t list = std::ranges::find(plan_.tilings, tiling) - plan_.tilings.begin();
    if (list == plan_.tilings.size()) plan_.tilings.push_back(tiling);
    const Place q = places_.aligned(step, op.q);
    const Place k = places_.aligned(step, op.k);
    const Place v = places_.aligned(step, op.v);
    const Place out = places_.aligned(step, step.out);
    const ByteTarget out_bytes = byte_target(fed_by(step.out));
    append(step, [=, heads = op.heads, key_heads = op.key_heads, scale = op.scale,
                  bias = plan_.weights.attention_bias(op),
                  bias_reach = op.bias_reach()](const Launch& launch, const Frame& frame) {
      attention(launch, {.q = q.in(frame.arena),
                         .k = k.in(frame.arena),
                         .v = v.in(frame.arena),
                         .out = out.in(frame.arena),
                         .out_bytes = out_bytes.in(frame.arena),
                         .query_rows = frame.layout.most_rows(q.rows),
                         .key_rows = frame.layout.most_rows(k.rows),
                         .heads = heads,
                         .key_heads = key_heads,
                         .scale = scale,
                         .window = tiling.window,
                         .one_query = q.rows == Rows::kSequences,
                         .bias = bias,
                         .bias_reach = bias_reach,
                         .tiles = frame.layout.tiles(frame.batch, list),
                         .tile_count = frame.layout.tile_count(frame.batch, list),
                         .claims = frame.layout.claims(frame.batch)});
    });
  }

  void add(const Step& step, const Pool& op) {
    if (op.normalize) require_width(step, op.in, kWidestPooledRow);
    const Place in = places_.aligned(step, op.in);
    const Place out = places_.aligned(step, step.out);
    const NormConstants constants = pending_constants(op.in);
    const MomentsPlace in_moments = places_.moments_to_read(op.in);
    // A pooled vector that is a result goes there at once, unrounded.
    const size_t result =
        std::ranges::find_if(pass_.outputs(),
                             [&](const Value& value) {
                               return value.id == step.out.id && value.columns == step.out.columns;
                             }) -
        pass_.outputs().begin();
    const bool is_result = result < written_.size();
    const size_t first = is_result ? plan_.results[result].first : 0;
    if (is_result) written_[result] = true;
    append(step, [=](const Launch& launch, const Frame& frame) {
      PoolArgs args = {.entries = frame.layout.sequences(frame.batch),
                       .in = in.in(frame.arena),
                       .moments = in_moments.in(frame.arena),
                       .norm = constants,
                       .row_a_sequence = in.rows == Rows::kSequences,
                       .pooling = op.pooling,
                       .normalize = op.normalize,
                       .skips_prompt = op.skips_prompt,
                       .out = out.in(frame.arena),
                       .floats = is_result ? frame.results + first : nullptr,
                       .sequences = frame.rows(Rows::kSequences)};
      pool(launch, args);
      for (const Pooling pooling : op.also) {
        args.pooling = pooling;
        args.first_column += in.columns;
        pool(launch, args);
      }
    });
  }

  void add(const Step& step, const auto& op) { append(step, plan_op(step, op, places_, plan_)); }

  void add_result(const Value& value, const Result& result) {
    const auto enqueue = [first = result.first, in = places_.of(value),
                          in_moments = places_.moments_to_read(value),
                          constants = pending_constants(value)](const Launch& launch, const Frame& frame) {
      widen(launch, {in.in(frame.arena), in_moments.in(frame.arena), constants, frame.results + first,
                     frame.rows(in.rows)});
    };
    plan_.kernels.push_back({"output", WorkModel::widening(value, plan_.type), enqueue, result.optional});
  }

  const Pass& pass_;
  const Placement places_;
  const std::vector<bool> optional_;  // For each step.
  Plan& plan_;
  std::vector<bool> written_;  // For each result, whether its own kernel writes it.
};

}  // namespace

Plan::Plan(const Pass& pass, const Capacity& capacity, bool guarded, const Launch& launch)
    : type(launch.type), path(launch.path), rules(pass, capacity), weights(launch.type, launch.stream, true) {
  Planner(pass, guarded, *this).add_kernels();
}

}  // namespace fuseline::gpu
