#include "kernels/cuda/plan.h"

#include <algorithm>

#include "base/status.h"
#include "kernels/arena_plan.h"
#include "kernels/cuda/forms.h"
#include "kernels/cuda/sm90/gemm.h"

namespace fuseline::gpu {
namespace {

// The moments of a pending norm, if there is one.
struct MomentsPlace {
  Place place;
  float epsilon = 0;
  bool subtracts_mean = true;

  float2* parts(const Frame& frame) const { return static_cast<float2*>(place.in(frame.arena).data); }
  RowMoments in(const Frame& frame) const { return {parts(frame), epsilon, subtracts_mean}; }
};

sm90::RotaryArgs rotary_of(const Step& step, const Linear& op) {
  if (!op.rotary) return {};
  const int size = op.rotary.head_size();
  const bool normed = static_cast<bool>(op.rotary.query_norm);
  if (normed ? !sm90::takes_normed_head(size) : !sm90::takes_rotary_head(size)) {
    fail(Code::kUnsupported, "{}: on a GPU the size of a head with {}, not {}; use --device cpu", step.name,
         normed ? "a norm must be 64, 128 or 256" : "rotary positions must be a multiple of 16", size);
  }
  return {.head_size = size,
          .turned_columns = static_cast<int>(op.weights[0].matrix.rows + op.weights[1].matrix.rows),
          .normed = normed,
          .epsilon = op.rotary.query_norm.epsilon};
}

class Planner {
 public:
  Planner(const Pass& pass, bool guarded, Plan& plan)
      : pass_(pass), forms_(choose_forms(pass)), optional_(pass.optional_steps()), plan_(plan) {
    place_values(guarded);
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
  void place_values(bool guarded) {
    std::vector<int> last = pass_.last_uses();
    for (size_t id = 0; id < last.size(); ++id)
      last[forms_[id].owner] = std::max(last[forms_[id].owner], last[id]);

    std::vector<BufferUse> uses;
    const auto reserve = [&](const Value& value, int columns, int stride, int row_group = 1) {
      const Place& place = plan_.buffers.emplace_back(Place{0, columns, stride, value.rows, row_group});
      uses.push_back({place.bytes(plan_.rules.most_rows(value.rows)), value.id, last[value.id]});
      return uses.size() - 1;
    };
    for (const Step& step : pass_.steps()) {
      const Value& value = step.out;
      const Form& form = forms_[value.id];
      buffer_of_.push_back(form.owner == value.id
                               ? reserve(value, value.columns, round_up(value.columns, kVector))
                               : buffer_of_[form.owner]);
      // A value's moments are the buffer after its own.
      const int width = value.columns / kMomentColumns * static_cast<int>(sizeof(float2) / sizeof(uint16_t));
      if (form.has_moments) reserve(value, width, width, kMomentRows);
    }
    const ArenaPlan arena = plan_arena(uses, guarded);
    const size_t margin = front_margin();
    for (size_t i = 0; i < uses.size(); ++i) plan_.buffers[i].offset = margin + arena.offsets[i];
    plan_.arena_bytes = margin + arena.bytes;
  }

  size_t front_margin() const {
    size_t margin = 0;
    for (const Step& step : pass_.steps()) {
      if (!std::holds_alternative<Attention>(step.op)) continue;
      for (const Value& value : step.reads())
        margin =
            std::max(margin, sm90::kRowsBeforeOperands * plan_.buffers[buffer_of_[value.id]].row_bytes());
    }
    return margin;
  }

  Place place_at_any_column(const Value& value) const {
    if (!value) return {};
    Place place = plan_.buffers[buffer_of_[value.id]];
    place.offset += value.first_column * sizeof(uint16_t);
    place.columns = value.columns;
    return place;
  }

  Place place(const Step& step, const Value& value) const {
    if (value.first_column % kVector != 0) {
      fail(Code::kUnsupported, "{}: on a GPU a column range must start at a multiple of {}, not at {}",
           step.name, kVector, value.first_column);
    }
    return place_at_any_column(value);
  }

  // For the kernels that hold a whole row.
  static void require_width(const Step& step, const Value& value, int widest) {
    if (value.columns > widest)
      fail(Code::kUnsupported, "{}: on a GPU a row may have {} columns, not {}", step.name, widest,
           value.columns);
  }

  const NormWeights* pending(const Value& value) const { return value ? forms_[value.id].pending : nullptr; }

  NormConstants pending_constants(const Value& value) {
    return pending(value) != nullptr ? plan_.weights.norm(*pending(value)) : NormConstants{};
  }

  MomentsPlace moments(const Value& value) const {
    if (pending(value) == nullptr) return {};
    return {plan_.buffers[buffer_of_[value.id] + 1], pending(value)->epsilon,
            pending(value)->subtracts_mean()};
  }

  void append(const Step& step, std::function<void(const Launch&, const Frame&)> enqueue) {
    plan_.kernels.push_back(
        {step.name, WorkModel(step, plan_.type), std::move(enqueue), optional_[step.out.id]});
  }

  void add(const Step& step, const Input& /*op*/) { plan_.inputs.push_back(place(step, step.out)); }

  void add(const Step& step, const Embed& op) {
    require_width(step, step.out, kWidestRow);
    const Place out = place(step, step.out);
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
    append(step, [op, out = place(step, step.out)](const Launch& launch, const Frame& frame) {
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
    const Place in = place(step, op.in);
    const Place residual = place(step, op.residual);
    const Place out = place(step, step.out);
    const MomentsPlace in_moments = moments(op.residual ? op.residual : op.in);
    const MomentsPlace out_moments = {
        forms_[step.out.id].has_moments ? plan_.buffers[buffer_of_[step.out.id] + 1] : Place{}};
    sm90::GemmArgs fixed = {.activation = op.activation,
                            .gated = op.gated,
                            .rotary = rotary_of(step, op),
                            .residual_period = static_cast<int>(op.positions.rows)};
    const PackedLinear packed = plan_.weights.linear(op, pending(op.in), pending(op.residual));
    fixed.weights = packed.weights;
    fixed.products = packed.products;
    fixed.bias = packed.bias;
    fixed.gain = packed.gain;
    fixed.rotary.turns = packed.turns;
    append(step, [=](const Launch& launch, const Frame& frame) {
      // A graph serves any number of sequences, so their rows are guessed from a usual length.
      constexpr int kUsualLength = 64;
      const int guess = ceil_div(frame.layout.most_rows(Rows::kTokens), kUsualLength);
      sm90::GemmArgs args = fixed;
      args.in = in.in(frame.arena);
      args.rotary.tokens = frame.layout.tokens(frame.batch);
      args.residual = fixed.residual_period > 0 ? packed.positions : residual.in(frame.arena);
      args.moments = in_moments.in(frame);
      args.out = out.in(frame.arena);
      args.out_moments = out_moments.parts(frame);
      args.rows = frame.rows(out.rows);
      args.likely_rows = out.rows == Rows::kTokens ? args.rows.most : std::min(args.rows.most, guess);
      sm90::gemm(launch, args);
    });
    if (op.norm) {
      const Norm in_place = {.in = step.out, .weights = op.norm};
      add({in_place, step.out, "norm"}, in_place);
    }
  }

  void add(const Step& step, const Norm& op) {
    if (pending(step.out) != nullptr) return;
    require_width(step, op.in, kWidestRow);
    const int columns = op.in.columns;
    const Place in = place_at_any_column(op.in);
    const Place residual = place_at_any_column(op.residual);
    const Place sum = place_at_any_column(op.keeps_sum ? step.out.slice(columns, columns) : Value{});
    const Place out = place_at_any_column(step.out.slice(0, columns));
    const NormConstants inner = plan_.weights.norm(op.inner);
    const NormConstants constants = plan_.weights.norm(op.weights);
    append(step, [=](const Launch& launch, const Frame& frame) {
      norm(launch, {.in = in.in(frame.arena),
                    .residual = residual.in(frame.arena),
                    .sum = sum.in(frame.arena),
                    .out = out.in(frame.arena),
                    .inner = inner,
                    .norm = constants,
                    .rows = frame.rows(out.rows)});
    });
  }

  void add(const Step& step, const Attention& op) {
    if (!sm90::takes_head_size(op.head_size())) {
      fail(Code::kUnsupported,
           "attention: on a GPU the head size must be a multiple of 8 up to 256, not {}; use --device cpu",
           op.head_size());
    }
    const int reach = std::min(op.reach.value_or(sm90::KeyWindow::kAll), sm90::KeyWindow::kAll);
    const Tiling tiling = {sm90::queries_a_tile(op.head_size()), op.q.rows, {reach, op.causal ? 0 : reach}};
    const size_t list = std::ranges::find(plan_.tilings, tiling) - plan_.tilings.begin();
    if (list == plan_.tilings.size()) plan_.tilings.push_back(tiling);
    const Place q = place(step, op.q);
    const Place k = place(step, op.k);
    const Place v = place(step, op.v);
    const Place out = place(step, step.out);
    append(step, [=, heads = op.heads, key_heads = op.key_heads, scale = op.scale,
                  bias = plan_.weights.attention_bias(op),
                  bias_reach = op.bias_reach()](const Launch& launch, const Frame& frame) {
      sm90::attention(launch, {.q = q.in(frame.arena),
                               .k = k.in(frame.arena),
                               .v = v.in(frame.arena),
                               .out = out.in(frame.arena),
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
                               .tile_count = frame.layout.tile_count(frame.batch, list)});
    });
  }

  void add(const Step& step, const Pool& op) {
    if (op.normalize) require_width(step, op.in, kWidestPooledRow);
    const Place in = place(step, op.in);
    const Place out = place(step, step.out);
    const NormConstants constants = pending_constants(op.in);
    const MomentsPlace in_moments = moments(op.in);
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
                       .moments = in_moments.in(frame),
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

  void add_result(const Value& value, const Result& result) {
    const auto enqueue = [first = result.first, in = place_at_any_column(value), in_moments = moments(value),
                          constants = pending_constants(value)](const Launch& launch, const Frame& frame) {
      widen(launch, {in.in(frame.arena), in_moments.in(frame), constants, frame.results + first,
                     frame.rows(in.rows)});
    };
    plan_.kernels.push_back({"output", WorkModel::widening(value, plan_.type), enqueue, result.optional});
  }

  const Pass& pass_;
  const std::vector<Form> forms_;
  const std::vector<bool> optional_;  // For each step.
  Plan& plan_;
  std::vector<size_t> buffer_of_;  // For each value, its index in `Plan::buffers`.
  std::vector<bool> written_;      // For each result, whether its own kernel writes it.
};

}  // namespace

Plan::Plan(const Pass& pass, DType precision, const Capacity& capacity, bool guarded, cudaStream_t stream)
    : type(precision), rules(pass, capacity), weights(precision, stream) {
  Planner(pass, guarded, *this).add_kernels();
}

}  // namespace fuseline::gpu
