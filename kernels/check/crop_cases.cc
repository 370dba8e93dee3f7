// A `Resize` that cuts out the centre, as CLIP's and DINOv2's do.
#include "kernels/check/cases.h"

namespace fuseline::check {
namespace {

Resize standardised(Resize op) {
  op.scale = {1 / (255 * 0.269F), 1 / (255 * 0.261F), 1 / (255 * 0.276F)};
  op.shift = {-0.481F / 0.269F, -0.458F / 0.261F, -0.408F / 0.276F};
  return op;
}

void crop(Draft& d, const Resize& op, const std::vector<ImageSize>& sizes) {
  d.pass.output(d.images(standardised(op), sizes));
  d.batch_of_all();
  d.batch_of_each();
  d.batches_of_sequences({20});
}

// Rows of 588 columns end in the middle of a GPU's vector, and what follows them must not reach the sums.
void patch_embedding(Draft& d, const Resize& op) {
  constexpr int kHidden = 128;
  d.pass.output(d.pass.linear({.in = d.images(standardised(op), {{300, 200}, {224, 224}}),
                               .weights = {{.matrix = d.weights(kHidden, op.columns()).matrix}},
                               .positions = d.tensor(op.rows_an_image(), kHidden)}));
  d.batches_of_sequences({1, 9});
}

}  // namespace

void add_crop_cases(std::vector<Case>& cases) {
  using enum Filter;
  const auto add = [&](const char* name, const Resize& op, const std::vector<ImageSize>& sizes) {
    cases.push_back({name, [=](Draft& d) { crop(d, op, sizes); }});
  };
  const Resize clip{
      .width = 224, .height = 224, .filter = kBicubic, .patch = 32, .leading_rows = 1, .short_side = 224};
  const Resize dino{
      .width = 224, .height = 224, .filter = kBicubic, .patch = 14, .leading_rows = 1, .short_side = 256};
  add("small_crop", {.width = 28, .height = 42, .patch = 14, .leading_rows = 1, .short_side = 45},
      {{1, 1}, {28, 42}, {45, 45}, {101, 67}, {9, 20}, {2, 300}});
  add("crop_to_short_side", clip, {{500, 375}, {333, 500}, {224, 224}, {224, 301}, {301, 224}, {100, 75}});
  add("crop_with_margin", dino, {{500, 375}, {333, 500}, {224, 224}, {256, 256}, {257, 256}, {2001, 1203}});
  // The last two lie on either side of the shape at which the vertical pass goes first.
  add("crop_thin", {.width = 8, .height = 8, .filter = kBicubic, .patch = 4, .short_side = 9},
      {{1000, 1}, {1, 1000}, {20000, 2}, {10, 1000}, {10, 1001}});
  add("crop_of_fixed_size",
      {.width = 70,
       .height = 56,
       .filter = kBilinear,
       .patch = 14,
       .uncropped_width = 81,
       .uncropped_height = 64},
      {{70, 56}, {81, 64}, {200, 131}, {31, 17}, {3, 400}});
  cases.push_back({"crop_patch_embedding", [=](Draft& d) { patch_embedding(d, dino); }});
}

}  // namespace fuseline::check
