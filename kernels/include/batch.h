// What goes into one run of a pass, and what comes out.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/include/generation.h"
#include "kernels/include/resize.h"

namespace fuseline {

struct Sequence {
  int length = 0;                     // Its rows; at least 1. `Resize::rows_an_image` for an image.
  std::span<const int32_t> ids;       // `length` of them, for a pass with `Embed`.
  std::span<const int32_t> type_ids;  // As many, or empty for all 0.
  ImageView image;                    // For a pass with `Resize`.
  bool normalize = false;             // See `Pool::normalize`.
  int prompt_rows = 0;                // Less than `length`. See `Pool::skips_prompt`.
  PictureSize picture;                // For a pass with `Conv`. It has `length` pixels.
  // For a pass that uses a cache. No two sequences of a batch have the same slot. In a step, `length` is 1,
  // and `ids` is empty unless it forces the token.
  int slot = 0;
  int place = 0;  // In a step: how many came before it.
};

// A view: what it points to need only last until `Backend::submit` returns.
struct Batch {
  std::span<const Sequence> sequences;
  std::span<const std::span<const float>> inputs;  // A dense matrix for each `Input`, in the pass's order.
  // Time each kernel. On a GPU the batch then runs slower, with events between its kernels.
  bool timed = false;
  // Also run the steps that only `Pass::optional_output` needs. The other outputs keep their bits.
  bool optional_outputs = false;
};

// The largest batch that a program takes.
struct Capacity {
  int tokens = 0;
  int sequences = 0;
  int64_t image_bytes = 0;   // The sum of `ImageView::bytes`.
  KvCache* cache = nullptr;  // For a pass that uses one: of the same back end and precision.
};

// The arithmetic, and the least memory traffic, that a step needs for a batch's live rows.
struct Work {
  double flops = 0;
  double bytes = 0;
};

struct KernelTime {
  std::string_view name;  // `Step::name`; static.
  double seconds = 0;
  Work work;
};

struct BatchResult {
  // A dense matrix for each output; empty for an optional one that was not asked for. Valid until the next
  // call of `submit`, `wait` or `prepare`.
  std::vector<std::span<const float>> outputs;
  double device_seconds = 0;
  std::vector<KernelTime> kernels;  // One a launch, if the batch was timed.
  std::vector<int32_t> tokens;      // One a sequence, for a pass with `Choose`.
};

}  // namespace fuseline
