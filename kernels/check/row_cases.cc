// One `Embed`, `Norm`, `Pool` or `Resize` at a time.
#include <algorithm>

#include "base/status.h"
#include "kernels/check/cases.h"

namespace fuseline::check {
namespace {

void embed(Draft& d, int hidden, int types, DType stored, const std::vector<int>& batches) {
  d.sequences({1, 2, 7, 33, 128, 12});
  d.pass.output(d.embed(hidden, types, stored));
  d.batch_of_all();
  d.batches_of_sequences(batches);
}

// `change` takes parts of BERT's embedding away, or adds to it.
void other_embed(Draft& d, int hidden, void (*change)(Draft&, Embed&)) {
  d.sequences({1, 2, 7, 33, 300, 12});
  Embed op = d.embedding(hidden, 1);
  change(d, op);
  d.pass.output(d.pass.embed(op));
  d.batch_of_all();
  d.batches_of_sequences({1, 40});
}

void words_alone(Draft& /*d*/, Embed& op) { op = {.words = op.words}; }
void scaled_words(Draft& /*d*/, Embed& op) { op = {.words = op.words, .scale = 27.7F}; }
void scaled_without_norm(Draft& /*d*/, Embed& op) { op.norm = {}, op.scale = 3; }

void no_positions(Draft& d, Embed& op) {
  op.positions = {};
  op.norm = d.norm(kRmsNorm, static_cast<int>(op.words.columns));
}

// The longest sample has no padding and so takes the table's last row. The others start, end or are broken
// up by it.
void padding(Draft& d, Embed& op) {
  constexpr int kPadding = 1;
  const int64_t longest = op.positions.rows;
  op.padding_id = kPadding;
  op.positions = d.tensor(static_cast<int>(longest) + kPadding + 1, static_cast<int>(op.words.columns),
                          {.deviation = 0.05F});
  for (Sample& sample : d.samples) {
    std::ranges::replace(sample.ids, kPadding, 5);
    for (int t = 0; t < sample.length && sample.length < longest; ++t) {
      if (t % 5 == 0 || t % 7 >= 5) sample.ids[t] = kPadding;
    }
  }
}

void norm(Draft& d, int columns, Spread spread, float epsilon, Reach reach) {
  add_short_sequences(d);
  const Value in = d.input(columns, spread);
  d.pass.output(d.pass.norm({.in = in, .weights = d.norm(columns, 1, epsilon)}));
  d.pass.output(
      d.pass.norm({.in = in, .residual = d.input(columns, spread), .weights = d.norm(columns, 1, epsilon)}));
  add_row_counts(d, reach);
}

void norm_of_slices(Draft& d) {
  add_short_sequences(d);
  const auto [left, middle, right] = d.input(384).split<3>();
  d.pass.output(d.pass.norm({.in = middle, .residual = right, .weights = d.norm(128)}));
  d.pass.output(d.pass.norm({.in = d.input(384, {}, Rows::kSequences), .weights = d.norm(384)}));
  add_row_counts(d, Reach::kSmall);
}

void pool_every_way(Draft& d, Value in) {
  using enum Pooling;
  for (const Pooling pooling : kPoolings) {
    for (const bool normalize : {false, true}) d.pass.output(d.pass.pool({in, pooling, normalize}));
    d.pass.output(d.pass.pool({.in = in, .pooling = pooling, .skips_prompt = true}));
  }
  d.pass.output(d.pass.pool({.in = in, .pooling = kFirst, .also = {kMax, kMean}}));
  d.pass.output(
      d.pass.pool({.in = in, .pooling = kWeightedMean, .skips_prompt = true, .also = {kLast, kFirst}}));
}

// SPLADE's last steps: a score for every word of the vocabulary, and each one's largest.
void pool_of_a_vocabulary(Draft& d) {
  d.sequences({1, 2, 9, 35});
  const Value scores = d.pass.linear({.in = d.input(32), .weights = {d.weights(30522, 32)}});
  d.pass.output(d.pass.pool({scores, Pooling::kMax}));
  d.pass.output(d.pass.pool({.in = scores, .skips_prompt = true}));
  d.batch_of_all();
  d.batches_of_sequences({1, 50});
}

void pool(Draft& d, int columns, const std::vector<int>& lengths, const std::vector<int>& batches) {
  d.sequences(lengths);
  // Some sequences are negative throughout, where a maximum that starts at zero is wrong.
  pool_every_way(d, d.input(columns, {.row_mean = 2}));
  d.batch_of_all();
  d.batches_of_sequences(batches);
}

void pool_of_slices(Draft& d) {
  add_short_sequences(d);
  pool_every_way(d, d.input(256).slice(64, 128));
  pool_every_way(d, d.input(384, {}, Rows::kSequences));
  d.batches_of_sequences({40, 1});
}

void pool_of_zeros(Draft& d) {
  d.sequences({3, 1});
  d.pass.output(d.pass.pool({.in = d.input(64, {.deviation = 0}), .normalize = true}));
  d.batch_of_all();
}

void resize(Draft& d, Resize op, const std::vector<ImageSize>& sizes, const std::vector<int>& batches = {}) {
  op.scale = {1 / (255 * 0.229F), 1 / (255 * 0.224F), 1 / (255 * 0.225F)};
  op.shift = {-0.485F / 0.229F, -0.456F / 0.224F, -0.406F / 0.225F};
  d.pass.output(d.images(op, sizes));
  d.batch_of_all();
  d.batch_of_each();
  d.batches_of_sequences(batches);
}

// Among images that are resized, whose tables and bytes must not put the floats out of line.
void processed_images(Draft& d) {
  const Resize op{.width = 75, .height = 45, .patch = 14, .leading_rows = 1};
  d.processed_image(op);
  d.processed_image(op);
  resize(d, op, {{op.width, op.height}, {101, 67}}, {9});
}

void add_resize_cases(std::vector<Case>& cases, Filter filter, std::string_view name) {
  const Resize vit{.width = 224, .height = 224, .filter = filter, .patch = 16, .leading_rows = 1};
  const auto add = [&](std::string_view pattern, const Resize& op, const std::vector<ImageSize>& sizes,
                       const std::vector<int>& batches = {}) {
    cases.push_back({text("{}_{}", pattern, name), [=](Draft& d) { resize(d, op, sizes, batches); }});
  };
  add("small_resize", {.width = 32, .height = 48, .filter = filter, .patch = 8, .leading_rows = 1},
      {{1, 1}, {32, 48}, {101, 67}, {9, 20}, {2, 300}});
  add("resize_down", vit, {{500, 375}, {333, 500}, {225, 225}, {448, 448}, {2001, 1203}}, {9});
  add("resize_up", vit, {{100, 75}, {223, 223}, {2, 3}, {112, 112}, {150, 400}}, {40});
  add("resize_identity", vit, {{224, 224}, {224, 300}, {300, 224}, {224, 50}});
  // The last two lie on either side of the shape at which the vertical pass goes first.
  add("resize_thin", vit,
      {{1, 1}, {1000, 1}, {1, 1000}, {20000, 2}, {3, 20000}, {2, 201}, {5, 500}, {5, 501}});
  add("resize_partial_patches", {.width = 75, .height = 45, .filter = filter, .patch = 14},
      {{75, 45}, {200, 131}, {31, 17}});
  add("resize_leading_rows", {.width = 64, .height = 96, .filter = filter, .patch = 32, .leading_rows = 5},
      {{64, 96}, {200, 131}}, {70});
}

}  // namespace

void add_row_cases(std::vector<Case>& cases) {
  using enum Reach;
  cases.insert(
      cases.end(),
      {{"small_embed", [](Draft& d) { embed(d, 64, 2, DType::kF32, {1}); }},
       {"embed_384", [](Draft& d) { embed(d, 384, 2, DType::kF32, {1, 500, 3}); }},
       {"embed_768_stored_fp16", [](Draft& d) { embed(d, 768, 3, DType::kF16, {1, 100}); }},
       {"embed_1024_no_types", [](Draft& d) { embed(d, 1024, 0, DType::kBF16, {2}); }},
       {"embed_72", [](Draft& d) { embed(d, 72, 1, DType::kF32, {2}); }},
       {"small_embed_words_alone", [](Draft& d) { other_embed(d, 72, words_alone); }},
       {"embed_4096_words_alone", [](Draft& d) { other_embed(d, 4096, words_alone); }},
       {"embed_768_scaled_words", [](Draft& d) { other_embed(d, 768, scaled_words); }},
       {"embed_128_scaled_without_norm", [](Draft& d) { other_embed(d, 128, scaled_without_norm); }},
       {"embed_1152_no_positions", [](Draft& d) { other_embed(d, 1152, no_positions); }},
       {"small_embed_padding_id", [](Draft& d) { other_embed(d, 64, padding); }},
       {"embed_768_padding_id", [](Draft& d) { other_embed(d, 768, padding); }},
       {"small_norm", [](Draft& d) { norm(d, 72, {}, 1e-5F, kSmall); }},
       {"norm_384", [](Draft& d) { norm(d, 384, {}, 1e-12F, kThousands); }},
       {"norm_768_large_mean", [](Draft& d) { norm(d, 768, {.row_mean = 100}, 1e-12F, kHundreds); }},
       {"norm_768_outliers", [](Draft& d) { norm(d, 768, {.outliers = 300}, 1e-12F, kHundreds); }},
       {"norm_1000_epsilon_counts", [](Draft& d) { norm(d, 1000, {.deviation = 0.01F}, 1e-4F, kSmall); }},
       {"norm_3072", [](Draft& d) { norm(d, 3072, {}, 1e-5F, kSmall); }},
       {"norm_10", [](Draft& d) { norm(d, 10, {}, 1e-5F, kSmall); }},
       {"norm_slices", norm_of_slices},
       {"small_pool", [](Draft& d) { pool(d, 72, {1, 2, 33, 8, 70, 1}, {1}); }},
       {"pool_384", [](Draft& d) { pool(d, 384, {1, 1, 2, 7, 8, 9, 31, 32, 33, 129}, {1, 600, 3}); }},
       {"pool_768_long", [](Draft& d) { pool(d, 768, {512, 197, 2000, 255}, {1}); }},
       {"pool_10", [](Draft& d) { pool(d, 10, {1, 2, 33, 8, 70, 1, 5, 4, 3, 16}, {50}); }},
       {"pool_4096", [](Draft& d) { pool(d, 4096, {1, 2, 33, 8, 20}, {9}); }},
       {"pool_vocabulary", pool_of_a_vocabulary},
       {"pool_slices", pool_of_slices},
       {"pool_zeros", pool_of_zeros},
       {"small_resize_processed", processed_images}});
  add_resize_cases(cases, Filter::kBilinear, "bilinear");
  add_resize_cases(cases, Filter::kBicubic, "bicubic");
}

}  // namespace fuseline::check
