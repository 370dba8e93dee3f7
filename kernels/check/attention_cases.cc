// One `Attention` at a time.
#include <limits>
#include <numeric>
#include <optional>

#include "base/status.h"
#include "kernels/check/cases.h"

namespace fuseline::check {
namespace {

struct Heads {
  int size = 64;
  int heads = 2;
  int key_heads = 0;
  float scale = 0;
  // Of Q, K and V; scores have its square. In flat attention over many keys, one key too few would go unseen.
  float deviation = 1.4F;
  bool one_query = false;
  bool apart = false;  // Q, K and V are three values, not slices of one.
};

struct Mask {
  bool causal = false;
  std::optional<int> reach;
  std::optional<int> bias_reach;
};

// Each mask makes an output.
void write_attention(Draft& d, const Heads& shape, const std::vector<int>& lengths,
                     const std::vector<Mask>& masks = {{}}) {
  d.sequences(lengths);
  d.optional = shape.size < 32 || shape.size > 256 || shape.size % 8 != 0;
  const int columns = shape.heads * shape.size;
  const int key_columns = (shape.key_heads == 0 ? shape.heads : shape.key_heads) * shape.size;
  const Spread spread{.deviation = shape.deviation};
  Attention op{.heads = shape.heads, .key_heads = shape.key_heads, .scale = shape.scale};
  if (shape.apart) {
    op.q = d.input(columns, spread);
    op.k = d.input(key_columns, spread);
    op.v = d.input(key_columns, spread);
  } else {
    const int first_key = shape.one_query ? 0 : columns;
    const Value packed = d.input(first_key + 2 * key_columns, spread);
    op.q = shape.one_query ? d.input(columns, spread, Rows::kSequences) : packed.slice(0, columns);
    op.k = packed.slice(first_key, key_columns);
    op.v = packed.slice(first_key + key_columns, key_columns);
  }
  for (const Mask& mask : masks) {
    op.causal = mask.causal;
    op.reach = mask.reach;
    op.bias = mask.bias_reach ? d.tensor(op.heads, 2 * *mask.bias_reach + 1, {.deviation = 2}) : Tensor{};
    d.pass.output(d.pass.attention(op));
  }
  d.batch_of_all();
}

// Each multiple of 16 in a range, and its two neighbours.
std::vector<int> around_multiples(int first, int last) {
  std::vector<int> lengths;
  for (int middle = first; middle <= last; middle += 16)
    lengths.insert(lengths.end(), {middle - 1, middle, middle + 1});
  return lengths;
}

// Scores that climb or fall steadily, far from zero, so that a running maximum changes in every block of
// keys.
void drifting_scores(Draft& d, int size) {
  write_attention(d, {.size = size, .heads = 1, .deviation = 1, .apart = true}, {300, 130, 40});
  for (Sample& sample : d.samples) {
    for (int t = 0; t < sample.length; ++t) {
      const size_t first_column = static_cast<size_t>(t) * size;
      sample.inputs[0][first_column] = t % 2 == 0 ? 32 : -32;
      sample.inputs[1][first_column] = 24 + static_cast<float>(t) / 32;
    }
  }
}

void add_for_head_size(std::vector<Case>& cases, int size) {
  // Each length also runs alone, since a batch's longest sequence may choose the kernel.
  const auto add = [&](std::string_view prefix, std::string_view what, Heads shape,
                       const std::vector<int>& lengths, const std::vector<int>& batches = {}) {
    shape.size = size;
    cases.push_back({text("{}attention_{}_{}", prefix, size, what), [=](Draft& d) {
                       write_attention(d, shape, lengths);
                       d.batch_of_each();
                       d.batches_of_sequences(batches);
                     }});
  };
  std::vector<int> every_length(66);
  std::iota(every_length.begin(), every_length.end(), 1);
  const std::vector<int> mixed{197, 1, 64, 33, 129, 7, 257};

  add("small_", "ragged", {}, {1, 17, 130, 64, 270});
  add("small_", "one_query", {.one_query = true}, {1, 17, 130, 64, 270});
  add("", "lengths_1_to_66", {.heads = 3}, every_length, {2, 700});
  add("", "lengths_79_to_257", {}, around_multiples(80, 256), {3, 100});
  add("", "lengths_271_to_433", {.heads = 1}, around_multiples(272, 432), {3});
  add("", "lengths_447_to_593", {.heads = 1}, around_multiples(448, 592), {3});
  add("", "length_2000", {.heads = 1}, {2000, 3});
  add("", "twelve_heads", {.heads = 12}, {128, 197, 9}, {2, 90});
  add("", "two_heads_of_512", {}, {512, 600}, {30});
  add("", "hundreds_ragged", {.heads = 12}, {1, 2, 5, 8, 9, 13, 16, 21, 30, 47, 70, 140}, {300, 60, 513});
  add("", "peaked", {.deviation = 4}, mixed);
  add("", "flat", {.deviation = 0.2F}, mixed);
  add("", "scale", {.scale = 0.04F, .deviation = 2.5F}, mixed);
  add("", "three_values", {.apart = true}, mixed);
  add("", "key_heads", {.heads = 6, .key_heads = 2}, mixed);
  add("", "one_key_head", {.heads = 3, .key_heads = 1}, mixed);
  add("", "one_query", {.heads = 12, .one_query = true}, {197, 1, 2, 31, 32, 33, 64, 65, 128, 257, 600},
      {100});
  add("", "one_query_key_heads", {.heads = 6, .key_heads = 3, .one_query = true}, {197, 1, 40, 2000});
  cases.push_back({text("attention_{}_drifting_scores", size), [=](Draft& d) { drifting_scores(d, size); }});
}

void add_masked(std::vector<Case>& cases, const std::string& name, const Heads& shape,
                const std::vector<int>& lengths, const std::vector<Mask>& masks,
                const std::vector<int>& batches = {}) {
  cases.push_back({name, [=](Draft& d) {
                     write_attention(d, shape, lengths, masks);
                     d.batch_of_each();
                     d.batches_of_sequences(batches);
                   }});
}

void add_masks_for_head_size(std::vector<Case>& cases, int size) {
  const auto name = [&](std::string_view what) { return text("attention_{}_{}", size, what); };
  const std::vector<int> edges{1, 2, 17, 63, 64, 65, 127, 128, 129, 260};
  const Heads two{.size = size};
  const Heads grouped{.size = size, .heads = 4, .key_heads = 2};
  add_masked(cases, name("edges"), two, edges, {{}}, {150});
  add_masked(cases, name("causal"), grouped, edges, {{.causal = true}}, {150});
  add_masked(cases, name("short_reach"), two, edges, {{.reach = 0}, {.reach = 1}, {.reach = 64}}, {60});
  add_masked(cases, name("long_reach"), {.size = size, .heads = 1}, {257, 530},
             {{.reach = 255}, {.reach = 256}});
  add_masked(cases, name("causal_reach"), two, {1, 64, 65, 129, 330},
             {{.causal = true, .reach = 0}, {.causal = true, .reach = 63}, {.causal = true, .reach = 128}},
             {60});
  add_masked(cases, name("bias"), {.size = size, .heads = 2, .key_heads = 1}, {1, 9, 63, 65, 129, 200},
             {{.bias_reach = 128}, {.causal = true, .bias_reach = 5}, {.reach = 40, .bias_reach = 20}}, {60});
  add_masked(cases, name("one_query_masks"), {.size = size, .heads = 4, .key_heads = 2, .one_query = true},
             {1, 2, 33, 64, 65, 66, 129, 300},
             {{},
              {.causal = true},
              {.reach = 0},
              {.reach = 64},
              {.bias_reach = 128},
              {.reach = 256, .bias_reach = 7}},
             {100});
}

// Hopper has a main loop of its own for 128 and 160, which takes 128 or 96 keys at a time. An autoencoder's
// one head is 512 wide.
void add_wide_head_cases(std::vector<Case>& cases, int size) {
  const auto name = [&](std::string_view what) { return text("attention_{}_{}", size, what); };
  add_masked(cases, "small_" + name("blocks"), {.size = size, .heads = 1}, {1, 97, 270}, {{}});
  add_masked(cases, name("blocks"), {.size = size, .key_heads = 1},
             {95, 96, 97, 191, 192, 193, 256, 385, 700}, {{}}, {90});
  cases.push_back({name("drifting_scores"), [=](Draft& d) { drifting_scores(d, size); }});
}

void add_mask_cases(std::vector<Case>& cases) {
  for (const int size : {32, 40, 64, 72, 80, 128, 160, 256}) add_masks_for_head_size(cases, size);
  const std::vector<Mask> each{{.causal = true}, {.reach = 20}, {.reach = 70, .bias_reach = 9}};
  for (const int size : {64, 72, 256})
    add_masked(cases, text("small_attention_{}_masks", size), {.size = size}, {1, 17, 150, 64}, each);
  add_masked(cases, "attention_26_masks", {.size = 26}, {1, 17, 300, 64}, each);
  add_masked(cases, "attention_64_reach_8192", {}, {8192, 3}, {{.reach = 64}});
  add_masked(cases, "attention_32_causal_4100", {.size = 32, .heads = 1}, {4100, 3}, {{.causal = true}});
  add_masked(cases, "attention_128_causal_1100", {.size = 128, .key_heads = 1}, {1100, 3}, {{.causal = true}},
             {20});
  // A table with one entry, and one longer than any sequence; and a reach that leaves nothing out.
  add_masked(cases, "attention_64_bias_tables", {.heads = 3, .scale = 1, .deviation = 0.5F}, {520, 70},
             {{.bias_reach = 0},
              {.bias_reach = 128},
              {.reach = std::numeric_limits<int>::max(), .bias_reach = 600}});
}

}  // namespace

void add_attention_cases(std::vector<Case>& cases) {
  add_mask_cases(cases);
  for (const int size : {32, 64}) add_for_head_size(cases, size);
  for (const int size : {128, 160, 512}) add_wide_head_cases(cases, size);
  for (const int size : {1, 8, 26, 80, 128}) {
    cases.push_back({text("attention_{}_ragged", size), [=](Draft& d) {
                       write_attention(d, {.size = size, .heads = 3}, {1, 9, 33, 16, 70, 260});
                     }});
  }
}

}  // namespace fuseline::check
