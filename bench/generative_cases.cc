#include "bench/generative_cases.h"

#include <chrono>
#include <sstream>
#include <vector>

#include "bench/normals.h"
#include "bench/standard_models.h"
#include "models/family.h"
#include "models/vae.h"

namespace fuseline {
namespace {

constexpr int kNewTokens = 64;
constexpr std::string_view kT5Small = R"({"model_type": "t5"})";
constexpr std::string_view kFlanT5Base = R"({"model_type": "t5", "num_layers": 12, "d_model": 768,
    "num_heads": 12, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": false})";
constexpr std::string_view kStableDiffusionVae = R"({"block_out_channels": [128, 256, 512, 512],
    "layers_per_block": 2,
    "down_block_types": ["DownEncoderBlock2D", "DownEncoderBlock2D", "DownEncoderBlock2D", "DownEncoderBlock2D"],
    "up_block_types": ["UpDecoderBlock2D", "UpDecoderBlock2D", "UpDecoderBlock2D", "UpDecoderBlock2D"]})";

Generator random_generator(std::string_view config) {
  Normals normals;
  RandomWeights weights(normals);
  const SentenceModules modules{.encoder_folder = "/dev/null"};  // It has no generation_config.json.
  Draft draft{.config = Config::parse(config, "config.json"), .weights = weights, .modules = modules};
  return family_of(draft.config).generator(draft).value();
}

// The time is the host's, for the sources and all steps, divided by the steps.
void measure_generation(BenchSuite& suite, const std::string& name, std::string_view config, int count,
                        int length) {
  const Generator model = random_generator(config);
  CacheShape shape = model.cache;
  shape.slots = count;
  shape.source_tokens = length;
  shape.new_tokens = kNewTokens;
  const auto backend = open_backend(suite.device(), suite.backend_options());
  const auto cache = backend->reserve_cache(shape, suite.precision());
  const auto encode =
      backend->prepare(model.encode, suite.precision(), {count * length, count, 0, cache.get()});
  const auto step = backend->prepare(model.step, suite.precision(), {count, count, 0, cache.get()});

  std::vector<int32_t> ids(length);
  for (int t = 0; t < length; ++t) ids[t] = 1000 + 13 * t;
  std::vector<Sequence> sources(count), steps(count);
  for (int slot = 0; slot < count; ++slot) {
    sources[slot] = {.length = length, .ids = ids, .slot = slot};
    steps[slot] = {.length = 1, .slot = slot};
  }
  suite.measure({.name = name, .sets = kNewTokens}, [&] {
    const auto start = std::chrono::steady_clock::now();
    backend->submit(*encode, {.sequences = sources});
    int in_flight = 1;
    for (int place = 0; place < kNewTokens; ++place, ++in_flight) {
      for (; in_flight >= backend->info().in_flight; --in_flight) backend->wait();
      for (Sequence& sequence : steps) sequence.place = place;
      backend->submit(*step, {.sequences = steps});
    }
    for (; in_flight > 1; --in_flight) backend->wait();
    if (backend->wait().tokens.back() == kNoToken)
      fail(Code::kInternal, "{} gave logits that are not finite, so its time would mean nothing", name);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  });
}

void measure_autoencoder(BenchSuite& suite, const std::string& name, bool decodes, PictureSize size) {
  Normals normals;
  RandomWeights weights(normals);
  const Autoencoder model = read_autoencoder(Config::parse(kStableDiffusionVae, "config.json"), weights);
  if (decodes) size = {size.width / model.pixels_a_latent, size.height / model.pixels_a_latent};
  const std::vector<float> rows = normals.values(size.pixels() * (decodes ? model.latent_channels : 3));
  const std::vector<Sequence> pictures{{.length = static_cast<int>(size.pixels()), .picture = size}};
  const std::vector<std::span<const float>> inputs{rows};
  suite.measure({.name = name}, decodes ? model.decode : model.encode, {pictures, inputs});
}

}  // namespace

Autoencoder standard_autoencoder() {
  ZeroWeights weights;
  return read_autoencoder(Config::parse(kStableDiffusionVae, "config.json"), weights);
}

std::function<void(BenchSuite&)> generative_case(const std::string& name) {
  constexpr int kLargest = 2048;
  std::istringstream words(name);
  std::string model;
  int first = 0;
  int second = 0;
  char times = 0;
  std::string rest;
  if (!(words >> model >> first >> times >> second) || words >> rest || times != 'x' ||
      std::min(first, second) < 1 || std::max(first, second) > kLargest)
    return nullptr;
  const bool generates = model == "t5-small-generate" || model == "flan-t5-base-generate";
  const bool pictures = (model == "vae-decode" || model == "vae-encode") && first % 8 == 0 && second % 8 == 0;
  if (!generates && !pictures) return nullptr;
  return [=, label = text("{} {}x{}", model, first, second)](BenchSuite& suite) {
    if (!suite.selects(label)) return;
    if (generates) {
      measure_generation(suite, label, model.starts_with("t5") ? kT5Small : kFlanT5Base, first, second);
    } else {
      measure_autoencoder(suite, label, model == "vae-decode", {first, second});
    }
  };
}

}  // namespace fuseline
