// Whole models through the passes that serve, with every layer on every token and mean pooling.
#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "bench/bench.h"
#include "bench/normals.h"
#include "bench/suite.h"
#include "models/bert.h"
#include "models/sentence_modules.h"
#include "models/vit.h"

namespace fuseline {
namespace {

struct ModelCase {
  std::string name;
  EncoderShape shape;
  std::vector<int> lengths;
  bool vision = false;

  // The encoder layers alone, as peers.py counts them.
  double flops() const {
    const double hidden = shape.hidden;
    const double a_token = 2 * (4 * hidden * hidden + 2 * hidden * shape.intermediate);
    double a_layer = 0;
    for (const double length : lengths) a_layer += a_token * length + 4 * hidden * length * length;
    return shape.layers * a_layer;
  }
};

std::vector<ModelCase> model_cases() {
  const EncoderShape base = {.layers = 12, .hidden = 768, .heads = 12, .intermediate = 3072};
  const EncoderShape large = {.layers = 24, .hidden = 1024, .heads = 16, .intermediate = 4096};
  const EncoderShape minilm = {.layers = 6, .hidden = 384, .heads = 12, .intermediate = 1536};
  const auto equal = [](size_t count, int length) { return std::vector<int>(count, length); };
  std::vector<int> ragged(256);  // Like passages: 8 to 510 tokens, median 70.
  for (int i = 0; i < 256; ++i) ragged[i] = 8 + i * i * i / 33000;

  return {
      {"bert-base 1x16", base, equal(1, 16)},
      {"bert-base 1x128", base, equal(1, 128)},
      {"bert-base 32x128", base, equal(32, 128)},
      {"bert-base 256x128", base, equal(256, 128)},
      {"bert-base 64x512", base, equal(64, 512)},
      {"bert-base ragged", base, ragged},
      {"bert-large 64x256", large, equal(64, 256)},
      {"minilm-l6 1x16", minilm, equal(1, 16)},
      {"minilm-l6 ragged", minilm, ragged},
      {.name = "vit-base 1", .shape = base, .lengths = equal(1, 197), .vision = true},
      {.name = "vit-base 128", .shape = base, .lengths = equal(128, 197), .vision = true},
  };
}

void measure(BenchSuite& suite, const ModelCase& model, Weights& weights) {
  const VitShape vit{.encoder = model.shape};
  Pass pass;
  const Value hidden = model.vision
                           ? vit_encoder(pass, vit, {}, weights, Reads::kEveryToken)
                           : bert_encoder(pass, {.encoder = model.shape}, weights, Reads::kEveryToken);
  pass.output(SentenceModules{}.embedding(pass, hidden));

  std::mt19937 generator;
  std::uniform_int_distribution<int32_t> any_id(1000, 29999);
  std::vector<std::vector<int32_t>> ids;
  std::vector<std::vector<uint8_t>> images;
  std::vector<Sequence> sequences;
  for (const int length : model.lengths) {
    Sequence& sequence = sequences.emplace_back(Sequence{.length = length});
    if (model.vision) {
      sequence.image = {.width = vit.image.width, .height = vit.image.height};
      std::ranges::generate(images.emplace_back(sequence.image.bytes()),
                            [&] { return static_cast<uint8_t>(generator()); });
      sequence.image.pixels = images.back().data();
    } else {
      std::ranges::generate(ids.emplace_back(length), [&] { return any_id(generator); });
      sequence.ids = ids.back();
    }
  }
  suite.measure({.name = model.name, .work = {.flops = model.flops()}}, pass, {.sequences = sequences});
}

}  // namespace

void bench_models(const BenchOptions& options) {
  BenchSuite suite(options);
  Normals normals;
  RandomWeights weights(normals);
  for (const ModelCase& model : model_cases()) {
    if (suite.selects(model.name)) measure(suite, model, weights);
  }
  suite.finish();
}

}  // namespace fuseline
