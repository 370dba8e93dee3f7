// A small pass with random weights, a few random sequences for it, and the batches to make of them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/include/batch.h"
#include "kernels/include/pass.h"

namespace fuseline::check {

// One sequence, with all that a pass may read of it.
struct Sample {
  int length = 0;
  std::vector<int32_t> ids;  // In generation: none, or one a step, with kNoToken where it forces none.
  std::vector<int32_t> type_ids;
  std::vector<uint8_t> pixels;
  std::vector<float> pixel_values;  // In place of `pixels`; see `ImageView::values`.
  int width = 0;
  int height = 0;
  bool normalize = false;
  int prompt_rows = 0;
  PictureSize picture;
  std::vector<std::vector<float>> inputs;  // Its rows of each `Input`.

  ImageView image() const {
    return {.pixels = pixels.data(),
            .width = width,
            .height = height,
            .values = pixel_values.empty() ? nullptr : pixel_values.data()};
  }
};

// Indices of samples, in a batch's order; they may repeat.
using Picks = std::vector<int>;

// No op lets one sequence affect another. So the reference runs each sample once, and that gives the answer
// for a batch of any size.
struct Problem {
  Pass pass;
  std::vector<Sample> samples;
  std::vector<Picks> batches;
  bool optional = false;  // A back end may refuse the pass as kUnsupported.
  // For a pass that nobody has seen pass, and whose failure stops a server: every output is allowed twice the
  // largest tolerance of any.
  bool cautious = false;

  // For generation. `pass` is then the step, a sample has a row for each of its steps, and a batch names the
  // samples that run together. The shape has only the model's sizes. The tokens must be the reference's.
  std::optional<CacheShape> cache;
  std::shared_ptr<const Problem> source;  // Optional: the pass that stores sources, with one for each sample.

  int longest() const;  // Of the samples.
  bool chooses() const;
  Picks all() const;
};

// How the numbers of a matrix are drawn.
struct Spread {
  float deviation = 1;
  float row_mean = 0;  // Each row's mean is drawn from -row_mean to row_mean.
  float outliers = 1;  // Multiplies a few columns, as in trained checkpoints.
};

struct NormStyle {
  std::string_view name;
  NormKind kind = NormKind::kLayer;
  bool bias = false;
};

inline constexpr NormStyle kLayerNorm{"layer", NormKind::kLayer, true};
inline constexpr NormStyle kBareLayerNorm{"layer_no_bias", NormKind::kLayer};
inline constexpr NormStyle kRmsNorm{"rms", NormKind::kRms};
inline constexpr NormStyle kBiasedRmsNorm{"rms_bias", NormKind::kRms, true};
inline constexpr NormStyle kGemmaNorm{"gemma", NormKind::kGemma};

struct ImageSize {
  int width, height;
};

// Writes a problem: first its samples, then its steps and its batches. The same name gives the same numbers.
class Draft : public Problem {
 public:
  explicit Draft(std::string_view name);

  // Every other sample asks for `normalize`. Prompts take none, half, or all but one of the rows.
  void sequences(const std::vector<int>& lengths);
  void pictures(const std::vector<PictureSize>& sizes);  // A sample of each, with a row a pixel.

  // Each appends a step, and gives the samples what it reads. `images` also makes the samples.
  Value input(int columns, Spread spread = {}, Rows rows = Rows::kTokens);
  Value embed(int hidden, int types, DType stored = DType::kF32) {
    return pass.embed(embedding(hidden, types, stored));
  }
  Value images(const Resize& op, const std::vector<ImageSize>& sizes);

  // One more sample for `op`, which needs no resizing or scaling.
  void processed_image(const Resize& op);

  // The op that `embed` appends, for a case that changes it first. Gives the samples their ids.
  Embed embedding(int hidden, int types, DType stored = DType::kF32);

  Tensor tensor(int rows, int columns, Spread spread = {}, DType stored = DType::kF32);
  // With a bias. They multiply the deviation of their input by `gain`.
  LinearWeights weights(int outputs, int inputs, float gain = 1, DType stored = DType::kF32);
  NormWeights norm(const NormStyle& style, int columns, float outliers = 1, float epsilon = 1e-5F);
  NormWeights norm(int columns, float outliers = 1, float epsilon = 1e-5F) {
    return norm(kLayerNorm, columns, outliers, epsilon);
  }

  // Batches of random samples with exactly these many tokens. The shortest sample must divide each count and
  // each other sample's length.
  void batches_of_tokens(std::span<const int> counts);
  void batches_of_sequences(const std::vector<int>& counts);
  void batch_of_all();
  void batch_of_each();

 private:
  std::vector<float> numbers(int rows, int columns, Spread spread);
  int below(size_t limit) { return static_cast<int>(random_() % limit); }

  std::mt19937 random_;
};

// A sample in a batch.
struct Seat {
  int pick = 0;
  int slot = 0;
  std::optional<int> place;  // In a step, which takes this one row of it.
};

// A batch, and the copies that it points to.
class OwnedBatch {
 public:
  OwnedBatch(const Problem& problem, const Picks& picks);
  OwnedBatch(const Problem& problem, std::span<const Seat> seats);
  OwnedBatch(const OwnedBatch&) = delete;
  OwnedBatch& operator=(const OwnedBatch&) = delete;

  Batch view(bool timed = false, bool optional_outputs = false) const {
    return {sequences_, input_views_, timed, optional_outputs};
  }

 private:
  void add(const Sample& sample, const Seat& seat);

  std::vector<Sequence> sequences_;
  std::vector<std::vector<float>> inputs_;
  std::vector<std::span<const float>> input_views_;
};

// The least capacity that holds a batch.
Capacity room_for(const Problem& problem, const Picks& picks);

}  // namespace fuseline::check
