// What attention and its gradients share. A block keeps 128 rows of one side in registers, a line each, and
// blocks of the other side's rows stream past them through LDS.
#pragma once

#include "kernels/gpu/dense_attention.cuh"
#include "kernels/hip/tile.cuh"

namespace fuseline::gpu::amd {

constexpr int kKeptRows = queries_a_tile(Path::kAmd, 0);
constexpr int kAttentionWaves = kKeptRows / kLines;
constexpr int kAttentionThreads = kAttentionWaves * kLanes;

// Counted from the block's first.
__device__ __forceinline__ int wave_row() { return own_wave() * kLines; }
__device__ __forceinline__ int kept_row() { return wave_row() + own_line(); }

__device__ __forceinline__ Source source_of(const FuselineHeads& heads, Head head, Range range,
                                            int head_size) {
  return {static_cast<const uint16_t*>(heads.data) + head.offset(heads, range.first),
          static_cast<int>(heads.row_stride), range.count, head_size};
}

// A lane's share of kColumns for its kept row: scores, or a result.
template <int kColumns>
struct Panel {
  static constexpr int kRuns = kColumns / kSpan;

  // Calls `body(column, run)`, where `column` is the run's first.
  template <typename Body>
  __device__ void for_runs(Body body) {
    const int first = pinned(own_run());
#pragma unroll
    for (int r = 0; r < kRuns; ++r) {
      body(r * kSpan + first, runs[r]);
      keep_order();
    }
  }

  __device__ void scale(float factor) {
#pragma unroll
    for (Sums& run : runs) run *= factor;
  }

  Sums runs[kRuns] = {};
};

// The same in 16 bits, as a product's right operand.
template <typename T, int kColumns>
struct Operand {
  static constexpr int kRuns = kColumns / kSpan;

  __device__ explicit Operand(const Source& rows) {
#pragma unroll
    for (int r = 0; r < kRuns; ++r) runs[r] = rows.vector(kept_row(), r * kSpan + own_run());
  }
  __device__ explicit Operand(const Panel<kColumns>& values) {
#pragma unroll
    for (int r = 0; r < kRuns; ++r) runs[r] = narrow<T>(values.runs[r]);
  }

  // Adds to column c of `to` the kept row's product with row c of the tile.
  template <int kRows>
  __device__ void multiply_into(Panel<kRows>& to, Tile<kRows, kColumns>& tile) const {
#pragma unroll
    for (int k = 0; k < kRuns; ++k) {
      const Right right = Right::of_runs(runs[k]);
#pragma unroll
      for (int r = 0; r < kRows / kSpan; ++r) {
        multiply<T>(to.runs[r], tile.left(r * kSpan, k * kSpan), right);
        if (r % 2 == 1 || r + 1 == kRows / kSpan) keep_order();
      }
    }
  }

  Words runs[kRuns];
};

// Where a lane's share of a result goes.
class Target {
 public:
  __device__ Target(const FuselineHeads& heads, Head head, Range kept, int first_column, int head_size)
      : data_(static_cast<uint16_t*>(heads.data)),
        at_(pinned(head.offset(heads, kept.first + kept_row()) + first_column + own_run())),
        columns_(pinned(kept_row() < kept.count ? head_size - first_column - own_run() : 0)) {}

  template <typename T, int kColumns>
  __device__ void store(const Panel<kColumns>& result) const {
#pragma unroll
    for (int r = 0; r < kColumns / kSpan; ++r) {
      if (r * kSpan < columns_)
        *reinterpret_cast<Words*>(data_ + at_ + r * kSpan) = narrow<T>(result.runs[r]);
    }
  }

 private:
  uint16_t* data_;
  int64_t at_;
  int columns_;
};

// The reader of a fetch, for the block of `source` that starts at a row and column.
__device__ __forceinline__ auto block_of(const Source& source, int first_row, int first_column = 0) {
  return [block = source.from(first_row, first_column)](int row, int column) {
    return block.vector(row, column);
  };
}

// A run from `column` on, of `count` elements that lie `step` apart. Past their end it repeats the last.
template <typename Element>
__device__ __forceinline__ Sums gather(const Element* data, int64_t step, int column, int count) {
  const int first = min(column, count - 1), last = count - 1 - first;
  data += first * step;
  return each([&](int i) {
    const auto value = static_cast<float>(*data);
    if (i < last) data += step;
    return value;
  });
}

// Turns the products of a lane's kept row with streamed ones into scores.
template <typename T>
class Scorer {
 public:
  __device__ Scorer(const FuselineAttention& op, KeyWindow window, Head head, Range kept, bool keeps_queries)
      : scale_(pinned(op.scale)),
        mask_type_(op.mask.data != nullptr ? op.mask.type : 0),
        mask_(op.mask.data),
        mask_step_(pinned(keeps_queries ? op.mask.key_stride : op.mask.query_stride)),
        mask_head_stride_(pinned(op.mask.head_stride)),
        row_(kept.first + min(kept_row(), kept.count - 1)),
        least_(pinned(row_ - (keeps_queries ? window.before : window.after))),
        most_(pinned(row_ + (keeps_queries ? window.after : window.before))),
        mask_at_(pinned(head.batch * op.mask.batch_stride + head.index * op.mask.head_stride +
                        row_ * (keeps_queries ? op.mask.query_stride : op.mask.key_stride))) {}

  // Past the block's end it is the last, so that nothing is read outside.
  __device__ int row() const { return row_; }

  __device__ void next_head() { mask_at_ += mask_head_stride_; }

  // What a query does not see gets minus infinity. `streamed` goes on to the end of all blocks.
  template <int kColumns>
  __device__ void score(Panel<kColumns>& scores, Range streamed) const {
    scores.scale(scale_);
    if (mask_type_ != 0) add_mask(scores, streamed);
    const int first = least_ - streamed.first, last = min(most_ - streamed.first, streamed.count - 1);
    if (first <= 0 && last >= kColumns - 1) return;
    scores.for_runs([&](int column, Sums& run) {
      run = each([&](int i) { return i >= first - column && i <= last - column ? run[i] : -INFINITY; });
    });
  }

 private:
  template <int kColumns>
  __device__ void add_mask(Panel<kColumns>& scores, Range streamed) const {
    scores.for_runs([&](int column, Sums& run) {
      const auto read = [&]<typename Element>(Element) {
        return gather(static_cast<const Element*>(mask_) + mask_at_ + streamed.first * mask_step_, mask_step_,
                      column, streamed.count);
      };
      if (mask_type_ == FUSELINE_BOOL) {
        const Sums seen = read(uint8_t{});
        run = each([&](int i) { return seen[i] != 0 ? run[i] : -INFINITY; });
      } else {
        run += mask_type_ == FUSELINE_FP32 ? read(float{}) : read(T{});
      }
    });
  }

  float scale_;
  int mask_type_;
  const void* mask_;
  int64_t mask_step_, mask_head_stride_;
  int row_;
  int least_, most_;  // The streamed rows in reach.
  int64_t mask_at_;
};

// A head is filled with zeros to kColumns. For lack of registers, a block makes only kPart of a wide
// result's.
template <int kColumns, int kPartColumns = kColumns>
struct HeadShape {
  static constexpr int kWidth = kColumns;
  static constexpr int kPart = kPartColumns;

  static int parts(int head_size) { return ceil_div(head_size, kPart); }
};

// Calls `body` with values of the launch's type, and of the first shape that holds a head.
template <typename... Shapes, typename Body>
void with_head_shape(const Launch& launch, int head_size, Body body) {
  with_type(launch, [&](auto type) {
    static_cast<void>(((head_size <= Shapes::kWidth && (body(type, Shapes{}), true)) || ...));
  });
}

}  // namespace fuseline::gpu::amd
