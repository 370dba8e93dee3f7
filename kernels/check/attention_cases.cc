// One `Attention` at a time.
#include <numeric>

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

void write_attention(Draft& d, const Heads& shape, const std::vector<int>& lengths) {
  d.sequences(lengths);
  d.optional = shape.size != 32 && shape.size != 64;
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
  d.pass.output(d.pass.attention(op));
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

}  // namespace

void add_attention_cases(std::vector<Case>& cases) {
  for (const int size : {32, 64}) add_for_head_size(cases, size);
  for (const int size : {1, 8, 26, 80, 128}) {
    cases.push_back({text("attention_{}_ragged", size), [=](Draft& d) {
                       write_attention(d, {.size = size, .heads = 3}, {1, 9, 33, 16, 70, 260});
                     }});
  }
}

}  // namespace fuseline::check
