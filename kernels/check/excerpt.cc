#include "kernels/check/excerpt.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <string>

#include "base/status.h"

namespace fuseline::check {
namespace {

std::vector<Value*> operands_of(Op& op) {
  if (auto* linear = std::get_if<Linear>(&op)) return {&linear->in, &linear->residual};
  if (auto* norm = std::get_if<Norm>(&op)) return {&norm->in, &norm->residual};
  if (auto* attention = std::get_if<Attention>(&op)) return {&attention->q, &attention->k, &attention->v};
  if (auto* pool = std::get_if<Pool>(&op)) return {&pool->in};
  return {};
}

int64_t weights_of(const Step& step) {
  int64_t count = 0;
  if (const auto* linear = std::get_if<Linear>(&step.op)) {
    for (const LinearWeights& part : linear->weights) count += part.matrix.size();
  }
  return count;
}

int kind_of(const NormWeights& norm) {
  return !norm ? -1 : 2 * static_cast<int>(norm.kind) + (norm.bias ? 1 : 0);
}

// All of a step but its numbers, and which steps it reads.
std::string kind_of(const Step& step) {
  std::vector<int> traits = {static_cast<int>(step.op.index()), step.out.columns,
                             static_cast<int>(step.out.rows)};
  const auto add = [&](auto... more) { (traits.push_back(static_cast<int>(more)), ...); };
  for (const Value& value : step.reads()) add(value.first_column, value.columns);
  if (const auto* op = std::get_if<Linear>(&step.op)) {
    add(op->activation, op->gated, op->positions.rows, kind_of(op->norm), op->rotary.head_size(),
        kind_of(op->rotary.query_norm));
    for (const LinearWeights& part : op->weights) add(part.matrix.rows, part.bias.size());
    if (op->quantization) add(op->quantization->type, op->quantization->scales);
  }
  if (const auto* op = std::get_if<Norm>(&step.op)) add(kind_of(op->weights), kind_of(op->inner));
  if (const auto* op = std::get_if<Attention>(&step.op))
    add(op->heads, op->key_heads, op->causal, op->reach.value_or(-1), op->bias.size());
  if (const auto* op = std::get_if<Pool>(&step.op)) add(op->pooling, op->normalize, op->skips_prompt);
  std::string kind(step.name);
  for (const int trait : traits) kind += text(" {}", trait);
  return kind;
}

// A step's kind, with those of its makers and its readers: they decide what is fused into it.
std::vector<std::string> roles_of(const Pass& pass) {
  std::vector<std::string> kinds;
  for (const Step& step : pass.steps()) kinds.push_back(kind_of(step));
  std::vector<std::string> roles = kinds;
  for (const Step& step : pass.steps()) {
    for (const Value& value : step.reads()) {
      roles[step.out.id] += " after " + kinds[value.id];
      roles[value.id] += " before " + kinds[step.out.id];
    }
  }
  for (size_t i = 0; i < pass.outputs().size(); ++i) roles[pass.outputs()[i].id] += text(" output {}", i);
  return roles;
}

// For each step, the earlier values that it or a later one still needs.
std::vector<std::vector<int>> live_values(const Pass& pass) {
  const std::vector<int> last_uses = pass.last_uses();
  std::vector<std::vector<int>> live(last_uses.size());
  for (int value = 0; value < std::ssize(live); ++value) {
    for (int step = value + 1; step <= last_uses[value] && step < std::ssize(live); ++step)
      live[step].push_back(value);
  }
  return live;
}

}  // namespace

Pass excerpt(const Pass& pass, int64_t least_weights) {
  const std::vector<std::string> roles = roles_of(pass);
  const std::vector<std::vector<int>> live = live_values(pass);
  const auto role_of = [&](int step) -> const std::string& { return roles[step]; };

  Pass kept;
  std::vector<int> new_ids(roles.size());
  std::set<std::string> seen;
  int64_t weights = 0;
  for (size_t at = 0; at < roles.size(); ++at) {
    // Skip to the last step that starts from the same kinds of values, with nothing new on the way.
    size_t to = at;
    for (size_t next = at + 1;
         weights >= least_weights && next < roles.size() && seen.contains(roles[next - 1]); ++next) {
      if (std::ranges::equal(live[at], live[next], {}, role_of, role_of)) to = next;
    }
    const std::vector<int> before = new_ids;
    for (size_t i = 0; i < live[to].size(); ++i) new_ids[live[to][i]] = before[live[at][i]];
    at = to;

    Op op = pass.steps()[at].op;
    for (Value* value : operands_of(op)) {
      if (*value) value->id = new_ids[value->id];
    }
    new_ids[at] = append(kept, op).id;
    seen.insert(roles[at]);
    weights += weights_of(pass.steps()[at]);
  }
  for (size_t i = 0; i < pass.outputs().size(); ++i) {
    Value value = pass.outputs()[i];
    value.id = new_ids[value.id];
    pass.is_optional(i) ? kept.optional_output(value) : kept.output(value);
  }
  return kept;
}

int64_t count_weights(const Pass& pass) {
  return std::transform_reduce(pass.steps().begin(), pass.steps().end(), int64_t{0}, std::plus(), weights_of);
}

Value append(Pass& pass, const Op& op) {
  struct Appender {
    Pass& pass;
    Value operator()(const Input& op) const { return pass.input(op); }
    Value operator()(const Embed& op) const { return pass.embed(op); }
    Value operator()(const Resize& op) const { return pass.resize(op); }
    Value operator()(const Linear& op) const { return pass.linear(op); }
    Value operator()(const Norm& op) const { return pass.norm(op); }
    Value operator()(const Attention& op) const { return pass.attention(op); }
    Value operator()(const Pool& op) const { return pass.pool(op); }
    Value operator()(const Conv& op) const { return pass.conv(op); }
    Value operator()(const GroupNorm& op) const { return pass.group_norm(op); }
    Value operator()(const StoreSource& op) const { return pass.store_source(op); }
    Value operator()(const EmbedChoice& op) const { return pass.embed_choice(op); }
    Value operator()(const CachedAttention& op) const { return pass.cached_attention(op); }
    Value operator()(const Choose& op) const { return pass.choose(op); }
  };
  return std::visit(Appender{pass}, op);
}

}  // namespace fuseline::check
