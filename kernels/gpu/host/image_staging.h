// The end of a batch's block: its images' pixels, and the tables that resize them.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/gpu/resize.h"
#include "kernels/include/batch.h"
#include "kernels/resample.h"

namespace fuseline::gpu {

// Writes its records at `base + end`, and moves `end` past them.
AxisEntry write_table(const ResampleTable& table, std::byte* base, size_t& end);

// For so many images, whose `ImageView::bytes` add up to `image_bytes` at most.
size_t most_staged_image_bytes(const Resize& op, int images, int64_t image_bytes);

// Writes an entry a sequence, and what it points to from `base + start` on. Returns where that ends.
size_t stage_images(const Resize& op, std::span<const Sequence> sequences, ImageEntry* entries,
                    std::byte* base, size_t start);

}  // namespace fuseline::gpu
