// The ops of generation, alone and as a decoder. A sample's length is its number of steps.
#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>

#include "base/status.h"
#include "kernels/check/cases.h"

namespace fuseline::check {
namespace {

struct Crowd {
  std::vector<int> steps;
  std::vector<int> sources;  // As many lengths, for a case that attends to sources.
  std::vector<int> batches;  // Besides one of all samples.
};

void start_generation(Draft& d, const CacheShape& cache, const Crowd& crowd) {
  d.optional = true;
  d.cache = cache;
  d.sequences(crowd.steps);
  d.batch_of_all();
  d.batches_of_sequences(crowd.batches);
}

// Every third sample forces some of its tokens: the first, one in the middle, and the table's last.
void force_some_tokens(Draft& d, int vocabulary) {
  for (size_t i = 1; i < d.samples.size(); i += 3) {
    Sample& sample = d.samples[i];
    sample.ids.assign(sample.length, kNoToken);
    sample.ids.front() = vocabulary / 2;
    sample.ids[sample.length / 2] = vocabulary - 1;
  }
}

// The logits are sixteenths below 8, which every precision holds exactly, so ties are common.
void plant_logits(std::span<float> row, size_t kind) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (float& logit : row) logit = std::clamp(std::round(16 * logit) / 16, -3.0F, 3.0F);
  float& middle = row[row.size() / 2];
  switch (kind % 11) {
    case 0:
      row.back() = 7;
      break;
    case 1:
      row.front() = 7;
      break;
    case 2:
      middle = row.back() = 7;
      break;
    case 3:
      std::ranges::fill(row, -2.0F);
      break;
    case 4:
      row.back() = std::numeric_limits<float>::quiet_NaN();
      break;
    case 5:
      middle = kInfinity;
      break;
    case 6:
      std::ranges::fill(row, -kInfinity);
      break;
    case 7:
      row.front() = row.back() = -kInfinity;
      break;
    case 8:
      for (float& logit : row) logit -= 4;
      break;
    case 9:  // Zeros of both signs are equal.
      std::ranges::fill(row, -1.0F);
      middle = -0.0F;
      row.back() = 0;
      break;
    default:
      break;
  }
}

// The embeddings show which token was fed back. The logits have `margin` larger numbers on each side.
void write_choice(Draft& d, int vocabulary, int hidden, int margin, const Crowd& crowd) {
  start_generation(d, {.layers = 1, .heads = 1, .head_size = 64, .vocabulary = vocabulary}, crowd);
  force_some_tokens(d, vocabulary);
  d.pass.output(d.pass.embed_choice({.words = d.tensor(vocabulary, hidden), .start_id = vocabulary / 3}));
  const size_t columns = vocabulary + 2 * margin;
  d.pass.choose({d.input(static_cast<int>(columns)).slice(margin, vocabulary)});
  for (size_t kind = 0; Sample& sample : d.samples) {
    for (int place = 0; place < sample.length; ++place) {
      const std::span<float> row = std::span(sample.inputs[0]).subspan(place * columns, columns);
      for (const std::span<float> side : {row.first(margin), row.last(margin)})
        std::ranges::fill(side, 100.0F);
      plant_logits(row.subspan(margin, vocabulary), kind++);
    }
  }
}

// A layer for each bias: none, a short table, and T5's. In the second, Q, K and V are values of their own.
void write_self_attention(Draft& d, int heads, int size, const Crowd& crowd) {
  start_generation(d, {.layers = 3, .heads = heads, .head_size = size, .vocabulary = 1}, crowd);
  const int columns = heads * size;
  constexpr Spread kSpread{.deviation = 1.4F};
  for (int layer = 0; const int bias_columns : {0, 4, 129}) {
    std::array<Value, 3> in;
    if (layer != 1) in = d.input(3 * columns, kSpread).split<3>();
    for (Value& value : in) value = value ? value : d.input(columns, kSpread);
    d.pass.output(d.pass.cached_attention(
        {.q = in[0],
         .k = in[1],
         .v = in[2],
         .layer = layer++,
         .heads = heads,
         .bias = bias_columns > 0 ? d.tensor(heads, bias_columns, {.deviation = 2}) : Tensor{}}));
  }
}

// In the first layer K and V are slices of one value, and the scores are flat; in the second they are peaked.
void write_source_attention(Draft& d, int heads, int size, const Crowd& crowd) {
  start_generation(d, {.layers = 2, .heads = heads, .head_size = size, .vocabulary = 1}, crowd);
  const int columns = heads * size;
  const auto source = std::make_shared<Draft>("source");
  source->sequences(crowd.sources);
  const auto [k, v] = source->input(2 * columns).split<2>();
  source->pass.store_source({.k = k, .v = v, .layer = 0});
  source->pass.store_source({.k = source->input(columns), .v = source->input(columns), .layer = 1});
  d.source = source;
  const auto [first, second] = d.input(2 * columns).split<2>();
  d.pass.output(d.pass.cached_attention({.q = first, .layer = 0, .heads = heads}));
  d.pass.output(d.pass.cached_attention({.q = second, .layer = 1, .heads = heads, .scale = 0.5F}));
}

struct DecoderShape {
  int hidden, heads, intermediate, vocabulary;
  bool gated;
  int head_size = 64;
};

// Two layers of T5. The head is the embedding table with its rows moved, and the embedding outweighs what the
// layers add, so each token has one clear successor in any precision.
void write_decoder(Draft& d, const DecoderShape& shape, const Crowd& crowd) {
  const auto [hidden, heads, intermediate, vocabulary, gated, size] = shape;
  const int columns = heads * size;
  start_generation(d, {.layers = 2, .heads = heads, .head_size = size, .vocabulary = vocabulary}, crowd);
  force_some_tokens(d, vocabulary);
  const auto matrix = [&](int outputs, int inputs) {
    return LinearWeights{d.weights(outputs, inputs).matrix};
  };
  const auto source = std::make_shared<Draft>("source");
  source->sequences(crowd.sources);
  const Value encoded = source->input(hidden);
  d.source = source;

  Pass& p = d.pass;
  const Tensor words = d.tensor(vocabulary, hidden, {.deviation = 4});
  const Tensor bias = d.tensor(heads, 9, {.deviation = 2});
  Value x = p.embed_choice({.words = words, .start_id = 0});
  const auto normed = [&] { return p.norm({.in = x, .weights = d.norm(kRmsNorm, hidden)}); };
  const auto add = [&](Value context) {
    x = p.linear({.in = context, .weights = {matrix(hidden, columns)}, .residual = x});
  };
  for (int layer = 0; layer < 2; ++layer) {
    const auto [keys, values] =
        source->pass.linear({.in = encoded, .weights = {matrix(columns, hidden), matrix(columns, hidden)}})
            .split<2>();
    source->pass.store_source({.k = keys, .v = values, .layer = layer});
    const auto [q, k, v] = p.linear({.in = normed(), .weights = {matrix(3 * columns, hidden)}}).split<3>();
    add(p.cached_attention({.q = q, .k = k, .v = v, .layer = layer, .heads = heads, .bias = bias}));
    const Value query = p.linear({.in = normed(), .weights = {matrix(columns, hidden)}});
    add(p.cached_attention({.q = query, .layer = layer, .heads = heads, .scale = 0.25F}));
    x = p.feed_forward({.in = normed(),
                        .gate = gated ? matrix(intermediate, hidden) : LinearWeights{},
                        .up = matrix(intermediate, hidden),
                        .down = matrix(hidden, intermediate),
                        .activation = gated ? Activation::kGeluTanh : Activation::kRelu,
                        .residual = x});
  }
  std::vector<float> head = words.floats();
  std::ranges::rotate(head, head.begin() + int64_t{vocabulary} * 3 / 8 * hidden);
  for (float& weight : head) weight /= static_cast<float>(hidden);
  const Value last = normed();
  const Value logits =
      p.linear({.in = last, .weights = {{Tensor::from(std::move(head), vocabulary, hidden)}}});
  p.choose({logits});
  p.optional_output(logits);
  p.optional_output(last);
}

}  // namespace

void write_decoder_for(Draft& draft, const CacheShape& cache) {
  write_decoder(draft, {192, cache.heads, 136, cache.vocabulary, true, cache.head_size},
                {.steps = {1, 5, 3}, .sources = {17, 1, 140}, .batches = {1, 40}});
}

void add_generation_cases(std::vector<Case>& cases) {
  const auto add = [&](std::string name, auto write, const auto&... arguments) {
    cases.push_back({std::move(name), [=](Draft& d) { write(d, arguments...); }});
  };
  const Crowd few{.steps = {1, 6, 3, 5}, .sources = {17, 1, 70, 33}, .batches = {1}};
  const Crowd many{.steps = {1, 6, 3, 5, 2}, .sources = {17, 1, 130, 33, 64}, .batches = {1, 9, 20, 40, 150}};
  add("small_generate_choice_211", write_choice, 211, 72, 0, few);
  add("small_generate_choice_slice", write_choice, 1003, 64, 8, few);
  add("generate_choice_1", write_choice, 1, 8, 0, few);
  add("generate_choice_unaligned", write_choice, 37, 5, 3, many);
  add("generate_choice_32128", write_choice, 32128, 16, 0, Crowd{.steps = {4, 7, 2}, .batches = {1, 40}});

  add("small_generate_self_attention_64", write_self_attention, 2, 64, Crowd{.steps = {1, 11, 3, 6}});
  add("small_generate_source_attention_64", write_source_attention, 2, 64, few);
  const Crowd edges{.steps = {2, 1, 3, 1, 2, 1, 1, 2, 1, 1, 2},
                    .sources = {1, 2, 31, 32, 33, 63, 64, 65, 128, 257, 513},
                    .batches = {1, 2, 40}};
  for (const int size : {5, 32, 64, 128}) {
    add(text("generate_self_attention_{}", size), write_self_attention, 3, size,
        Crowd{.steps = {70, 1, 33, 140}});
    add(text("generate_source_attention_{}", size), write_source_attention, 3, size, edges);
  }
  add("generate_self_attention_twelve_heads", write_self_attention, 12, 64, many);
  add("generate_self_attention_600_steps", write_self_attention, 1, 64, Crowd{.steps = {600}});
  add("generate_source_attention_twelve_heads", write_source_attention, 12, 64, many);
  add("generate_source_attention_4100", write_source_attention, 1, 64,
      Crowd{.steps = {2, 2}, .sources = {4100, 3}});

  add("small_generate_t5", write_decoder, DecoderShape{128, 2, 136, 211, false}, few);
  add("small_generate_t5_gated", write_decoder, DecoderShape{128, 1, 72, 203, true}, few);
  add("generate_t5_512", write_decoder, DecoderShape{512, 8, 2048, 2051, false}, many);
  add("generate_t5_512_gated", write_decoder, DecoderShape{512, 6, 1024, 2056, true}, many);
}

}  // namespace fuseline::check
