#include "models/embedder.h"

#include <filesystem>
#include <string>

#include "base/status.h"
#include "models/checkpoint.h"

namespace fuseline {
namespace {

Activation dense_activation(const Config& type) {
  const std::string name = type ? class_of(type, "torch.") : "Tanh";
  if (name == "Tanh") return Activation::kTanh;
  if (name == "Identity") return Activation::kNone;
  if (name == "ReLU") return Activation::kRelu;
  if (name == "GELU") return Activation::kGelu;
  if (name == "SiLU") return Activation::kSilu;
  type.unsupported("torch's Tanh, Identity, ReLU, GELU and SiLU");
}

Value dense_module(Pass& pass, const Config& config, Weights& weights, Value x) {
  const int width = config["out_features"].size();
  Value residual;
  if (config["use_residual"].flag_or(false)) {
    residual = width == x.columns
                   ? x
                   : pass.linear({.name = "linear_dense",
                                  .in = x,
                                  .weights = {weights.linear("residual", width, x.columns, false)}});
  }
  return pass.linear({.name = "linear_dense",
                      .in = x,
                      .weights = {weights.linear("linear", width, x.columns, config["bias"].flag_or(true))},
                      .activation = dense_activation(config["activation_function"]),
                      .residual = residual});
}

Value vector_module(Pass& pass, const VectorModule& module, Value x) {
  const bool dense = module.kind == VectorModule::Kind::kDense;
  const Config config = Config::read(module.folder / "config.json");
  const Config width = config[dense ? "in_features" : "dimension"];
  if (width.size() != x.columns) width.invalid(text("the width of the module before it, {}", x.columns));
  Checkpoint checkpoint(module.folder);
  x = dense ? dense_module(pass, config, checkpoint, x)
            : pass.norm({.in = x, .weights = checkpoint.norm("norm", x.columns, 1e-5F)});
  checkpoint.require_all_read("");
  return x;
}

// Without its prompt, an input's first token is not at place 0.
Reads rows_pooled(const std::vector<Pooling>& poolings, bool pools_prompt) {
  if (poolings == std::vector{Pooling::kFirst} && pools_prompt) return Reads::kFirstToken;
  return poolings == std::vector{Pooling::kLast} ? Reads::kLastToken : Reads::kEveryToken;
}

}  // namespace

void record_embedder(Draft& draft, const Encoder& encoder, const std::vector<Pooling>& poolings) {
  Pass& pass = draft.pass;
  const SentenceModules& modules = draft.modules;
  const Value hidden = encoder(rows_pooled(poolings, modules.pools_prompt));

  Value x = hidden;
  bool normalized = modules.scores;  // Or needs not be.
  if (hidden.rows == Rows::kTokens) {
    normalized |= poolings.size() == 1 && modules.vector_modules.empty();
    x = pass.pool({.in = hidden,
                   .pooling = poolings.front(),
                   .normalize = normalized && !modules.scores,
                   .skips_prompt = !modules.pools_prompt,
                   .also = {poolings.begin() + 1, poolings.end()}});
  }
  for (const VectorModule& module : modules.vector_modules) x = vector_module(pass, module, x);
  pass.output(normalized ? x : pass.pool({.in = x, .normalize = true}));

  if (poolings.empty() || modules.scores) return;
  pass.optional_output(hidden.rows == Rows::kTokens ? hidden : encoder(Reads::kEveryToken));
}

}  // namespace fuseline
