// Whole models through the passes that serve, with every layer on every token and mean pooling.
#include <algorithm>
#include <map>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "base/status.h"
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

constexpr std::string_view kUsualCases =
    "bert-base 1x16, bert-base 1x128, bert-base 32x128, bert-base 256x128, bert-base 64x512, "
    "bert-base ragged, bert-large 64x256, minilm-l6 1x16, minilm-l6 ragged, vit-base 1, vit-base 128";

// "COUNTxLENGTH" or "ragged", and for images "COUNT". Empty if it is none of those.
std::vector<int> parse_lengths(const std::string& batch, bool vision) {
  if (batch == "ragged" && !vision) {
    std::vector<int> ragged(256);  // Like passages: 8 to 510 tokens, median 70.
    for (int i = 0; i < 256; ++i) ragged[i] = 8 + i * i * i / 33000;
    return ragged;
  }
  std::istringstream numbers(batch);
  int count = 0;
  char times = 'x';
  int length = 197;
  numbers >> count;
  if (!vision) numbers >> times >> length;
  if (!numbers || !numbers.eof() || times != 'x' || count < 1 || count > 16384 || length < 1 || length > 512)
    return {};
  std::vector<int> lengths(count, length);
  return lengths;
}

ModelCase parse_case(const std::string& name) {
  const EncoderShape base = {.layers = 12, .hidden = 768, .heads = 12, .intermediate = 3072};
  const std::map<std::string, EncoderShape> shapes = {
      {"bert-base", base},
      {"bert-large", {.layers = 24, .hidden = 1024, .heads = 16, .intermediate = 4096}},
      {"minilm-l6", {.layers = 6, .hidden = 384, .heads = 12, .intermediate = 1536}},
      {"vit-base", base}};
  std::istringstream words(name);
  std::string model;
  std::string batch;
  std::string rest;
  words >> model >> batch >> rest;
  const bool vision = model == "vit-base";
  std::vector<int> lengths = parse_lengths(batch, vision);
  if (!shapes.contains(model) || lengths.empty() || !rest.empty()) {
    fail(Code::kInvalidArgument,
         "--cases has \"{}\", but a case is bert-base, bert-large or minilm-l6 with COUNTxTOKENS (at most "
         "16384x512) or ragged, or else vit-base with COUNT",
         name);
  }
  return {text("{} {}", model, batch), shapes.at(model), std::move(lengths), vision};
}

std::vector<ModelCase> parse_cases(std::string_view list) {
  std::vector<ModelCase> cases;
  std::istringstream names{std::string(list)};
  for (std::string name; std::getline(names, name, ',');) cases.push_back(parse_case(name));
  return cases;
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
  const std::vector<ModelCase> cases = parse_cases(options.cases.empty() ? kUsualCases : options.cases);
  BenchSuite suite(options);
  Normals normals;
  RandomWeights weights(normals);
  for (const ModelCase& model : cases) {
    if (suite.selects(model.name)) measure(suite, model, weights);
  }
  suite.finish();
}

}  // namespace fuseline
