// Where each of a pass's values lies in the arena, in the form that it has there.
#pragma once

#include <vector>

#include "kernels/batch_shape.h"
#include "kernels/gpu/bytes.h"
#include "kernels/gpu/host/forms.h"
#include "kernels/gpu/moments.h"

namespace fuseline::gpu {

// Rows in the arena.
struct Place {
  size_t offset = 0;
  int columns = 0;  // 0 for an absent value.
  int stride = 0;
  Rows rows = Rows::kTokens;
  int row_group = 1;  // This many rows are interleaved.
  int element_bytes = 2;

  Matrix in(std::byte* arena) const {
    return {columns == 0 ? nullptr : arena + offset, columns, stride, element_bytes};
  }
  size_t row_bytes() const { return size_t{1} * stride * element_bytes; }
  size_t bytes(int row_count) const { return round_up(row_count, row_group) * row_bytes(); }
};

// A value's moments, if it has any.
struct MomentsPlace {
  Place place;
  float epsilon = 0;
  bool subtracts_mean = true;
  bool merged = false;

  float2* parts(std::byte* arena) const { return static_cast<float2*>(place.in(arena).data); }
  RowMoments in(std::byte* arena) const { return {parts(arena), epsilon, subtracts_mean, merged}; }
};

// The input of an 8-bit product.
struct BytesPlace {
  Place bytes;
  Place scales;
  ByteType type = ByteType::kInt8;
  Scales kind = Scales::kCalibrated;

  ByteRows in(std::byte* arena) const {
    return {bytes.in(arena), static_cast<float*>(scales.in(arena).data), type, kind};
  }
};

// It points into the pass. An absent value has an absent place, and no pending norm.
class Placement {
 public:
  Placement(const Pass& pass, const BatchRules& rules, bool guarded);

  const std::vector<Place>& buffers() const { return buffers_; }
  size_t arena_bytes() const { return arena_bytes_; }

  Place of(const Value& value) const;
  // Throws kUnsupported, naming the step, unless the value's rows start on a vector.
  Place aligned(const Step& step, const Value& value) const;

  const NormWeights* pending(const Value& value) const { return value ? forms_[value.id].pending : nullptr; }
  const Form& form(const Value& value) const { return forms_[value.id]; }
  // Absent unless the step is an 8-bit product.
  BytesPlace bytes_for(const Step& step) const;
  // For a reader that finishes a pending norm, and for the GEMM that stores them, if it does.
  MomentsPlace moments_to_read(const Value& value) const;
  MomentsPlace moments_to_write(const Value& value) const;

 private:
  size_t front_margin(const Pass& pass) const;

  std::vector<Form> forms_;
  std::vector<Place> buffers_;
  std::vector<size_t> buffer_of_;  // For each value. Its moments are in the next.
  std::vector<size_t> bytes_of_;   // For each 8-bit step. The scales, if it has any, are in the next.
  size_t arena_bytes_ = 0;
};

}  // namespace fuseline::gpu
