#include "kernels/check/problem.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "base/status.h"

namespace fuseline::check {
namespace {

bool is_outlier(int column) { return column % 149 == 21; }

std::mt19937 seeded_by(std::string_view name) {
  std::seed_seq seed(name.begin(), name.end());
  return std::mt19937(seed);
}

}  // namespace

int Problem::longest() const { return std::ranges::max_element(samples, {}, &Sample::length)->length; }

bool Problem::chooses() const {
  return std::ranges::any_of(pass.steps(),
                             [](const Step& step) { return std::holds_alternative<Choose>(step.op); });
}

Picks Problem::all() const {
  Picks picks(samples.size());
  std::iota(picks.begin(), picks.end(), 0);
  return picks;
}

Draft::Draft(std::string_view name) : random_(seeded_by(name)) {}

std::vector<float> Draft::numbers(int rows, int columns, Spread spread) {
  std::normal_distribution<float> normal;
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> values;
  values.reserve(static_cast<size_t>(rows) * columns);
  for (int r = 0; r < rows; ++r) {
    const float mean = spread.row_mean * uniform(random_);
    for (int c = 0; c < columns; ++c) {
      values.push_back(mean + normal(random_) * spread.deviation * (is_outlier(c) ? spread.outliers : 1));
    }
  }
  return values;
}

void Draft::sequences(const std::vector<int>& lengths) {
  for (const int length : lengths) {
    const auto index = static_cast<int>(samples.size());
    samples.push_back(
        {.length = length, .normalize = index % 2 == 0, .prompt_rows = (length - 1) * (index % 3) / 2});
  }
}

void Draft::pictures(const std::vector<PictureSize>& sizes) {
  for (const PictureSize size : sizes)
    samples.push_back({.length = static_cast<int>(size.pixels()), .picture = size});
}

Value Draft::input(int columns, Spread spread, Rows rows) {
  for (Sample& sample : samples) {
    sample.inputs.push_back(numbers(rows == Rows::kTokens ? sample.length : 1, columns, spread));
  }
  return pass.input({columns, rows});
}

Embed Draft::embedding(int hidden, int types, DType stored) {
  constexpr int kWords = 211;
  int longest = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    Sample& sample = samples[i];
    longest = std::max(longest, sample.length);
    for (int t = 0; t < sample.length; ++t) {
      sample.ids.push_back(below(kWords));
      if (types > 0 && i % 3 != 0) sample.type_ids.push_back(below(types));
    }
  }
  samples.front().ids.front() = 0;
  samples.back().ids.back() = kWords - 1;
  constexpr Spread kTable{.deviation = 0.05F, .row_mean = 0.02F};
  return {.words = tensor(kWords, hidden, kTable, stored),
          .positions = tensor(longest, hidden, kTable, stored),
          .types = types > 0 ? tensor(types, hidden, kTable, stored) : Tensor{},
          .norm = norm(hidden, 1, 1e-12F)};
}

Value Draft::images(const Resize& op, const std::vector<ImageSize>& sizes) {
  for (const auto [width, height] : sizes) {
    Sample sample{.length = op.rows_an_image(), .width = width, .height = height};
    // Noise on coarse squares: noise alone would shrink to grey, and hard edges make the bicubic filter
    // overshoot.
    for (int y = 0; y < height; ++y) {
      for (int x = 0; x < 3 * width; ++x) {
        const int square = 7 * (x / 3) / width + 5 * y / height + x % 3 + static_cast<int>(samples.size());
        sample.pixels.push_back(std::clamp(square % 3 * 128 + below(161) - 80, 0, 255));
      }
    }
    samples.push_back(std::move(sample));
  }
  return pass.resize(op);
}

void Draft::processed_image(const Resize& op) {
  samples.push_back({.length = op.rows_an_image(),
                     .pixel_values = numbers(3 * op.height, op.width, {}),
                     .width = op.width,
                     .height = op.height});
}

Tensor Draft::tensor(int rows, int columns, Spread spread, DType stored) {
  const std::vector<float> values = numbers(rows, columns, spread);
  // A checkpoint's tensors need not be aligned.
  auto bytes = std::make_shared<std::vector<char>>(values.size() * size_of(stored) + 1);
  from_floats(stored, values.data(), bytes->data() + 1, values.size());
  return {.type = stored, .rows = rows, .columns = columns, .data = bytes->data() + 1, .owner = bytes};
}

LinearWeights Draft::weights(int outputs, int inputs, float gain, DType stored) {
  return {tensor(outputs, inputs, {.deviation = gain / std::sqrt(static_cast<float>(inputs))}, stored),
          tensor(1, outputs, {.deviation = 0.5F}, stored)};
}

NormWeights Draft::norm(const NormStyle& style, int columns, float outliers, float epsilon) {
  std::vector<float> gains = numbers(1, columns, {.deviation = 0.25F});
  const float implied = style.kind == NormKind::kGemma ? 1 : 0;
  for (int c = 0; c < columns; ++c) gains[c] = (1 + gains[c]) * (is_outlier(c) ? outliers : 1) - implied;
  return {.gain = Tensor::from(std::move(gains), 1, columns),
          .bias = style.bias ? tensor(1, columns, {.deviation = 0.3F}) : Tensor{},
          .epsilon = epsilon,
          .kind = style.kind};
}

void Draft::batches_of_tokens(std::span<const int> counts) {
  const int shortest = std::ranges::min(samples, {}, &Sample::length).length;
  for (const int count : counts) {
    Picks picks;
    for (int left = count; left > 0;) {
      if (left < shortest) fail(Code::kInternal, "these samples cannot make a batch of {} tokens", count);
      const int pick = below(samples.size());
      if (samples[pick].length > left) continue;
      picks.push_back(pick);
      left -= samples[pick].length;
    }
    // Otherwise every batch would end in its shortest sequences.
    std::ranges::shuffle(picks, random_);
    batches.push_back(std::move(picks));
  }
}

void Draft::batches_of_sequences(const std::vector<int>& counts) {
  for (const int count : counts) {
    Picks picks(count);
    for (int& pick : picks) pick = below(samples.size());
    batches.push_back(std::move(picks));
  }
}

void Draft::batch_of_all() { batches.push_back(all()); }

void Draft::batch_of_each() {
  for (int i = 0; i < std::ssize(samples); ++i) batches.push_back({i});
}

OwnedBatch::OwnedBatch(const Problem& problem, const Picks& picks) {
  for (const int pick : picks) add(problem.samples[pick], {});
}

OwnedBatch::OwnedBatch(const Problem& problem, std::span<const Seat> seats) {
  for (const Seat& seat : seats) add(problem.samples[seat.pick], seat);
}

void OwnedBatch::add(const Sample& sample, const Seat& seat) {
  if (seat.place) {
    const bool forced = !sample.ids.empty() && sample.ids[*seat.place] != kNoToken;
    sequences_.push_back({.length = 1, .slot = seat.slot, .place = *seat.place});
    if (forced) sequences_.back().ids = std::span(sample.ids).subspan(*seat.place, 1);
  } else {
    sequences_.push_back({.length = sample.length,
                          .ids = sample.ids,
                          .type_ids = sample.type_ids,
                          .image = sample.image(),
                          .normalize = sample.normalize,
                          .prompt_rows = sample.prompt_rows,
                          .picture = sample.picture,
                          .slot = seat.slot});
  }
  inputs_.resize(sample.inputs.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    std::span<const float> rows = sample.inputs[i];
    const size_t columns = rows.size() / sample.length;
    if (seat.place) rows = rows.subspan(*seat.place * columns, columns);
    inputs_[i].insert(inputs_[i].end(), rows.begin(), rows.end());
  }
  input_views_.assign(inputs_.begin(), inputs_.end());
}

Capacity room_for(const Problem& problem, const Picks& picks) {
  Capacity room{.sequences = static_cast<int>(picks.size())};
  for (const int pick : picks) {
    room.tokens += problem.samples[pick].length;
    room.image_bytes += problem.samples[pick].image().bytes();
  }
  return room;
}

}  // namespace fuseline::check
