// Several steps together, since a back end may fold a norm into the steps that make and read it.
#include <array>

#include "base/status.h"
#include "kernels/check/cases.h"

namespace fuseline::check {
namespace {

// How hard the numbers are on a folded norm.
struct Numbers {
  std::string_view name;
  Spread stream;        // Of the residual stream.
  float gain_outliers;  // See `Spread::outliers`.
};

constexpr Numbers kPlain{"plain", {}, 1};
constexpr Numbers kLargeMean{"large_mean", {.row_mean = 30}, 1};
constexpr Numbers kOutliers{"outliers", {.outliers = 40}, 6};

// Who reads the result of linear + residual + norm.
enum Readers : uint8_t { kLinear = 1, kResidual = 2, kPool = 4, kOutput = 8, kEveryone = 15 };

void post_norm(Draft& d, int hidden, int readers, const Numbers& numbers, Reach reach) {
  add_short_sequences(d);
  Pass& p = d.pass;
  const Value narrow = d.input(64);
  const Value x = p.linear({.in = narrow,
                            .weights = {d.weights(hidden, 64)},
                            .residual = d.input(hidden, numbers.stream),
                            .norm = d.norm(hidden, numbers.gain_outliers, 1e-12F)});
  if ((readers & kLinear) != 0) {
    p.output(p.linear({.in = x, .weights = {d.weights(384, hidden)}, .activation = Activation::kGelu}));
    p.output(
        p.linear({.in = x, .weights = {d.weights(64, hidden), {.matrix = d.weights(72, hidden).matrix}}}));
  }
  if ((readers & kResidual) != 0) {
    p.output(p.linear({.in = narrow, .weights = {d.weights(hidden, 64)}, .residual = x}));
    p.output(
        p.linear({.in = narrow, .weights = {d.weights(hidden, 64)}, .residual = x, .norm = d.norm(hidden)}));
  }
  if ((readers & kPool) != 0) {
    for (const Pooling pooling : {Pooling::kMean, Pooling::kFirst, Pooling::kMax}) {
      p.output(p.pool({.in = x, .pooling = pooling, .normalize = pooling == Pooling::kMean}));
    }
  }
  if ((readers & kOutput) != 0) p.output(x);
  add_row_counts(d, reach);
}

// Readers that seldom follow a norm: a slice of it, attention, and another norm.
void unusual_readers(Draft& d) {
  add_short_sequences(d);
  Pass& p = d.pass;
  const Value x = p.linear({.in = d.input(64), .weights = {d.weights(384, 64)}, .norm = d.norm(384)});
  const auto [q, k, v] = x.split<3>();
  p.output(p.linear({.in = k, .weights = {d.weights(128, 128)}, .residual = v}));
  p.output(p.attention({.q = q, .k = k, .v = v, .heads = 2}));
  p.output(p.norm({.in = x, .residual = x, .weights = d.norm(384)}));
  p.output(p.pool({.in = v}));
  p.output(k);
  add_row_counts(d, Reach::kHundreds);
}

FeedForward feed_forward(Draft& d, Value in, int wide, Value residual, NormWeights norm = {}) {
  return {.in = in,
          .up = d.weights(wide, in.columns),
          .down = d.weights(in.columns, wide),
          .residual = residual,
          .norm = std::move(norm)};
}

void pre_norm(Draft& d, int hidden, const Numbers& numbers, Reach reach) {
  add_short_sequences(d);
  Pass& p = d.pass;
  Value x = d.input(hidden, numbers.stream);
  for (int layer = 0; layer < 2; ++layer) {
    const Value normed = p.norm({.in = x, .weights = d.norm(hidden, numbers.gain_outliers)});
    x = p.feed_forward(feed_forward(d, normed, 256, x));
  }
  p.output(x);
  p.output(p.norm({.in = x, .weights = d.norm(hidden)}));
  add_row_counts(d, reach);
}

struct Encoder {
  int hidden = 0;
  int heads = 0;
  int wide = 0;
  bool first_token = false;  // The last layer works out only each sequence's first row.
  float gain_outliers = 1;
};

// Attention over `in`. With `first_token`, `stream` becomes its first rows.
Value attend(Draft& d, const Encoder& e, Value in, Value& stream, bool first_token) {
  Pass& p = d.pass;
  const auto weights = [&](float gain) { return d.weights(e.hidden, e.hidden, gain); };
  if (!first_token) {
    const auto [q, k, v] =
        p.linear({.in = in, .weights = {weights(1.3F), weights(1.3F), weights(1)}}).split<3>();
    return p.attention({.q = q, .k = k, .v = v, .heads = e.heads});
  }
  const auto [k, v] = p.linear({.in = in, .weights = {weights(1.3F), weights(1)}}).split<2>();
  const Value first = p.pool({.in = in, .pooling = Pooling::kFirst});
  stream = stream.id == in.id ? first : p.pool({.in = stream, .pooling = Pooling::kFirst});
  return p.attention(
      {.q = p.linear({.in = first, .weights = {weights(1.3F)}}), .k = k, .v = v, .heads = e.heads});
}

void bert(Draft& d, const Encoder& e, const std::vector<int>& lengths, Reach reach) {
  d.sequences(lengths);
  Pass& p = d.pass;
  const auto norm = [&] { return d.norm(e.hidden, e.gain_outliers, 1e-12F); };
  Value x = d.embed(e.hidden, 2);
  for (int layer = 0; layer < 2; ++layer) {
    const Value context = attend(d, e, x, x, e.first_token && layer == 1);
    x = p.linear({.in = context, .weights = {d.weights(e.hidden, e.hidden)}, .residual = x, .norm = norm()});
    x = p.feed_forward(feed_forward(d, x, e.wide, x, norm()));
  }
  p.output(p.pool({.in = x, .pooling = e.first_token ? Pooling::kFirst : Pooling::kMean}));
  p.output(p.pool({.in = x, .pooling = e.first_token ? Pooling::kFirst : Pooling::kMean, .normalize = true}));
  d.batch_of_all();
  if (reach == Reach::kSmall) return;
  d.batches_of_tokens(std::array{600, 1, 128, 16, 257});
  if (reach == Reach::kThousands) d.batches_of_tokens(std::array{4200, 17000, 2100});
}

void vit(Draft& d, const Encoder& e, int side, int patch, int images, const std::vector<int>& batches) {
  Pass& p = d.pass;
  const Resize resize{.width = side,
                      .height = side,
                      .scale = {2 / 255.0F, 2 / 255.0F, 2 / 255.0F},
                      .shift = {-1, -1, -1},
                      .patch = patch,
                      .leading_rows = 1};
  std::vector<ImageSize> sizes(images);
  for (int i = 0; i < images; ++i) sizes[i] = {side + 23 * i, side + 31 * (i % 3)};
  const auto norm = [&](Value in) { return p.norm({.in = in, .weights = d.norm(e.hidden, 1, 1e-12F)}); };
  Value x =
      p.linear({.in = d.images(resize, sizes),
                .weights = {{.matrix = d.weights(e.hidden, resize.columns()).matrix}},
                .positions = d.tensor(resize.rows_an_image(), e.hidden, {.outliers = e.gain_outliers})});
  for (int layer = 0; layer < 2; ++layer) {
    const Value context = attend(d, e, norm(x), x, e.first_token && layer == 1);
    x = p.linear({.in = context, .weights = {d.weights(e.hidden, e.hidden)}, .residual = x});
    x = p.feed_forward(feed_forward(d, norm(x), e.wide, x));
  }
  const Value first = e.first_token ? norm(x) : p.pool({.in = norm(x), .pooling = Pooling::kFirst});
  p.output(p.linear({.in = first, .weights = {d.weights(1000, e.hidden)}}));
  d.batches_of_sequences(batches);
}

void add_norm_chains(std::vector<Case>& cases) {
  using enum Reach;
  const auto add_post_norm = [&](std::string name, int hidden, int readers, const Numbers& numbers,
                                 Reach reach) {
    cases.push_back({std::move(name), [=](Draft& d) { post_norm(d, hidden, readers, numbers, reach); }});
  };
  add_post_norm("small_chain_post_norm", 128, kEveryone, kPlain, kSmall);
  add_post_norm("chain_post_norm_read_by_linear", 768, kLinear, kPlain, kThousands);
  add_post_norm("chain_post_norm_read_as_residual", 768, kResidual, kPlain, kThousands);
  add_post_norm("chain_post_norm_read_by_pool", 768, kPool, kPlain, kThousands);
  add_post_norm("chain_post_norm_72", 72, kEveryone, kPlain, kHundreds);
  add_post_norm("chain_post_norm_1024", 1024, kEveryone, kPlain, kHundreds);
  cases.push_back({"chain_post_norm_unusual_readers", unusual_readers});
  cases.push_back({"small_chain_pre_norm", [](Draft& d) { pre_norm(d, 128, kPlain, kSmall); }});
  for (const Numbers& numbers : {kPlain, kLargeMean, kOutliers}) {
    for (const int hidden : {384, 768}) {
      const Reach reach = hidden == 384 ? kThousands : kHundreds;
      add_post_norm(text("chain_post_norm_{}_{}", hidden, numbers.name), hidden, kEveryone, numbers, reach);
      cases.push_back({text("chain_pre_norm_{}_{}", hidden, numbers.name),
                       [=](Draft& d) { pre_norm(d, hidden, numbers, reach); }});
    }
  }
}

}  // namespace

void add_chain_cases(std::vector<Case>& cases) {
  using enum Reach;
  add_norm_chains(cases);
  for (const bool first_token : {false, true}) {
    const std::string_view last_layer = first_token ? "_first_token" : "";
    const auto add = [&](std::string_view name, std::function<void(Draft&)> write) {
      cases.push_back({text("{}{}", name, last_layer), std::move(write)});
    };
    const Encoder tiny{.hidden = 64, .heads = 2, .wide = 128, .first_token = first_token};
    const Encoder narrow{.hidden = 384, .heads = 12, .wide = 1536, .first_token = first_token};
    const Encoder base{
        .hidden = 768, .heads = 12, .wide = 1024, .first_token = first_token, .gain_outliers = 4};
    const Encoder slim{.hidden = 192, .heads = 3, .wide = 768, .first_token = first_token};
    add("small_bert", [=](Draft& d) { bert(d, tiny, {1, 5, 17, 140, 3, 30, 9, 12}, kSmall); });
    add("bert_384", [=](Draft& d) { bert(d, narrow, {1, 3, 6, 9, 14, 21, 70}, kThousands); });
    add("bert_768", [=](Draft& d) { bert(d, base, {1, 3, 6, 9, 14, 35}, kThousands); });
    add("small_vit", [=](Draft& d) { vit(d, tiny, 32, 8, 6, {1, 9}); });
    add("vit_197_tokens", [=](Draft& d) { vit(d, slim, 224, 16, 2, {3, 1, 22, 86}); });
    add("vit_768", [=](Draft& d) { vit(d, base, 56, 14, 4, {8, 1, 250, 35}); });
  }
}

}  // namespace fuseline::check
