// Head norms and rotary positions, applied to a row of Q, K and V just after its product.
#pragma once

#include <memory>

#include "kernels/cpu/kernel.h"

namespace fuseline::cpu {

class RowRotary {
 public:
  // `op.rotary` must be present.
  RowRotary(const Linear& op, Setup& setup);

  // `first` and `columns` pick whole heads of the row. V's are left alone.
  void apply(float* row, int first, int columns, int place) const;

 private:
  int size_;
  int first_key_;  // A column, as is the next.
  int first_value_;
  RowNorm query_norm_;
  RowNorm key_norm_;
  std::shared_ptr<const Buffer> turns_;  // A row a place: the cosines, then the sines.
};

}  // namespace fuseline::cpu
