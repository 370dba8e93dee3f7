// Whole models through the passes that serve, with every layer on every token and mean pooling.
#include <algorithm>
#include <array>
#include <iterator>
#include <limits>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "base/status.h"
#include "bench/bench.h"
#include "bench/generative_cases.h"
#include "bench/normals.h"
#include "bench/standard_models.h"
#include "bench/suite.h"
#include "models/embedder.h"
#include "models/family.h"
#include "models/precision.h"
#include "quantize/layers.h"

namespace fuseline {
namespace {

struct ModelKind {
  std::string_view name;
  std::string_view config;  // What differs from the family's defaults.
  int longest = 512;
  bool images = false;
};

constexpr int kImageSide = 224;
constexpr auto kModelKinds = std::to_array<ModelKind>({
    {"bert-base", R"({"model_type": "bert"})"},
    {"bert-large", R"({"model_type": "bert", "num_hidden_layers": 24, "hidden_size": 1024,
                       "num_attention_heads": 16, "intermediate_size": 4096})"},
    {"minilm-l6", R"({"model_type": "bert", "num_hidden_layers": 6, "hidden_size": 384,
                      "intermediate_size": 1536})"},
    {"mpnet-base", R"({"model_type": "mpnet", "max_position_embeddings": 514})"},
    {"t5-base", R"({"model_type": "t5", "num_layers": 12, "d_model": 768, "num_heads": 12, "d_ff": 3072})"},
    {"modernbert-base", R"({"model_type": "modernbert"})", 8192},
    {"qwen3-0.6b", R"({"model_type": "qwen3", "num_hidden_layers": 28, "hidden_size": 1024,
                       "num_attention_heads": 16, "num_key_value_heads": 8, "intermediate_size": 3072,
                       "rope_theta": 1e6, "vocab_size": 151669})",
     32768},
    {"embeddinggemma-300m", R"({"model_type": "gemma3_text", "num_hidden_layers": 24, "hidden_size": 768,
                                "num_attention_heads": 3, "num_key_value_heads": 1, "intermediate_size": 1152,
                                "sliding_window": 512, "use_bidirectional_attention": true})",
     2048},
    {"vit-base", R"({"model_type": "vit"})", 197, true},
});

struct ModelCase {
  std::string batch;  // With the model: "bert-base 8x50".
  const ModelKind* kind = nullptr;
  std::vector<int> lengths;
  std::string bytes;                            // Empty, "int8", "fp8" or kFasterBytes.
  std::vector<std::string> kept;                // The layers that stay in 16 bits.
  std::function<void(BenchSuite&)> generative;  // In place of all of the above.

  std::string name() const {
    std::string words = bytes.empty() ? batch : text("{} {}", batch, bytes);
    for (const std::string& layer : kept) words += ' ' + layer;
    return words;
  }
};

constexpr std::string_view kFasterBytes = "8-bit";

constexpr std::string_view kUsualCases =
    "bert-base 1x16, bert-base 1x128, bert-base 32x128, bert-base 256x128, bert-base 64x512, "
    "bert-base ragged, bert-large 64x256, minilm-l6 1x16, minilm-l6 ragged, vit-base 1, vit-base 128, "
    "bert-base 256x128 8-bit, bert-base 64x512 8-bit, bert-base ragged 8-bit, minilm-l6 ragged 8-bit, "
    "vit-base 128 8-bit";

// "COUNTxLENGTH" or "ragged", and for images "COUNT". Empty if it is none of those.
std::vector<int> parse_lengths(const std::string& batch, const ModelKind& kind) {
  if (batch == "ragged" && !kind.images) {
    std::vector<int> ragged(256);  // Like passages: 8 to 510 tokens, median 70.
    for (int i = 0; i < 256; ++i) ragged[i] = 8 + i * i * i / 33000;
    return ragged;
  }
  std::istringstream numbers(batch);
  int count = 0;
  char times = 'x';
  int length = kind.longest;
  numbers >> count;
  if (!kind.images) numbers >> times >> length;
  if (!numbers || !numbers.eof() || times != 'x' || count < 1 || count > 16384 || length < 1 ||
      length > kind.longest)
    return {};
  std::vector<int> lengths(count, length);
  return lengths;
}

ModelCase parse_case(const std::string& name) {
  if (auto generative = generative_case(name)) return {.generative = std::move(generative)};
  std::istringstream words(name);
  std::string model;
  std::string batch;
  std::string bytes;
  words >> model >> batch >> bytes;
  const bool known_bytes = bytes.empty() || bytes == "int8" || bytes == "fp8" || bytes == kFasterBytes;
  std::string choices;
  for (const ModelKind& kind : kModelKinds) {
    std::vector<int> lengths = parse_lengths(batch, kind);
    if (kind.name == model && !lengths.empty() && known_bytes) {
      return {text("{} {}", model, batch),
              &kind,
              std::move(lengths),
              bytes,
              {std::istream_iterator<std::string>(words), {}}};
    }
    if (!kind.images) choices += text("{} (to {} tokens), ", kind.name, kind.longest);
  }
  fail(Code::kInvalidArgument,
       "--cases has \"{}\", but a case is one of {}with COUNTxTOKENS or ragged, or else vit-base with COUNT; "
       "COUNT is at most 16384. After that may come int8, fp8 or 8-bit, and then layers to keep in 16 bits. "
       "There are also {}",
       name, choices, kGenerativeCases);
}

std::vector<ModelCase> parse_cases(std::string_view list) {
  std::vector<ModelCase> cases;
  std::istringstream names{std::string(list)};
  for (std::string name; std::getline(names, name, ',');) cases.push_back(parse_case(name));
  return cases;
}

// The pairs of a query and a key that the masks leave.
double attended_pairs(const Attention& op, int length) {
  const double reach = std::min(op.reach.value_or(length), length - 1);
  const double before = reach * length - reach * (reach + 1) / 2;
  return length + (op.causal ? before : 2 * before);
}

// The products of the layers alone, as peers.py counts them: not the one that embeds patches.
double layer_flops(const Pass& pass, const std::vector<int>& lengths) {
  double flops = 0;
  for (const Step& step : pass.steps()) {
    const auto* linear = std::get_if<Linear>(&step.op);
    const auto* attention = std::get_if<Attention>(&step.op);
    for (const int length : lengths) {
      if (attention != nullptr) flops += 4. * attention->q.columns * attended_pairs(*attention, length);
      if (linear == nullptr || linear->positions) continue;
      for (const LinearWeights& part : linear->weights)
        flops += 2. * length * static_cast<double>(part.matrix.size());
    }
  }
  return flops;
}

Pass pass_of(const ModelKind& kind, Weights& weights) {
  const SentenceModules modules;
  Draft draft{
      .config = Config::parse(kind.config, std::string(kind.name)), .weights = weights, .modules = modules};
  const Family family = family_of(draft.config);
  record_embedder(draft, (kind.images ? family.image_encoder : family.text_encoder)(draft), {Pooling::kMean});
  return std::move(draft.pass);
}

void measure(BenchSuite& suite, const ModelCase& model, Weights& weights) {
  const Pass in_16_bits = pass_of(*model.kind, weights);
  std::mt19937 generator;
  std::uniform_int_distribution<int32_t> any_id(1000, 29999);
  std::vector<std::vector<int32_t>> ids;
  std::vector<std::vector<uint8_t>> images;
  std::vector<Sequence> sequences;
  for (const int length : model.lengths) {
    Sequence& sequence = sequences.emplace_back(Sequence{.length = length});
    if (model.kind->images) {
      sequence.image = {.width = kImageSide, .height = kImageSide};
      std::ranges::generate(images.emplace_back(sequence.image.bytes()),
                            [&] { return static_cast<uint8_t>(generator()); });
      sequence.image.pixels = images.back().data();
    } else {
      std::ranges::generate(ids.emplace_back(length), [&] { return any_id(generator); });
      sequence.ids = ids.back();
    }
  }
  const Work work = {.flops = layer_flops(in_16_bits, model.lengths)};
  const auto measure_in = [&](std::string_view bytes) {
    ModelCase one = model;
    one.bytes = bytes;
    Pass pass = in_16_bits;
    if (const auto type = choose_byte_type(bytes.empty() ? "auto" : bytes, suite.info()))
      quantize_layers(pass, *type, model.kept);
    return suite.measure({.name = one.name(), .work = work, .aside = bytes != model.bytes}, pass,
                         {.sequences = sequences});
  };
  if (model.bytes != kFasterBytes) {
    measure_in(model.bytes);
    return;
  }
  double least = std::numeric_limits<double>::infinity();
  for (const ByteType type : suite.info().byte_types)
    least = std::min(least, measure_in(byte_type_name(type)));
  suite.report({model.name(), work}, least);
}

}  // namespace

std::vector<std::pair<std::string, Pass>> standard_passes() {
  ZeroWeights weights;
  std::vector<std::pair<std::string, Pass>> passes;
  passes.reserve(kModelKinds.size());
  for (const ModelKind& kind : kModelKinds) passes.emplace_back(kind.name, pass_of(kind, weights));
  return passes;
}

void bench_models(const BenchOptions& options) {
  const std::vector<ModelCase> cases = parse_cases(options.cases.empty() ? kUsualCases : options.cases);
  BenchSuite suite(options);
  Normals normals;
  RandomWeights weights(normals);
  const std::optional<ByteType> bytes = choose_byte_type(options.precision, suite.info());
  for (ModelCase model : cases) {
    if (bytes && model.bytes.empty()) model.bytes = byte_type_name(*bytes);
    if (model.generative) {
      model.generative(suite);
    } else if (suite.selects(model.name())) {
      measure(suite, model, weights);
    }
  }
  suite.finish();
}

}  // namespace fuseline
