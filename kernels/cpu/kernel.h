// A step made ready for the CPU, and what it is given to run a batch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "kernels/batch_shape.h"
#include "kernels/cpu/buffer.h"
#include "kernels/cpu/byte_gemm.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/team.h"
#include "kernels/cpu/tile_conv.h"
#include "kernels/include/memory_plan.h"

namespace fuseline::cpu {

// Rounds floats up to cache lines.
constexpr int64_t whole_lines(int64_t floats) { return (floats + kMostLanes - 1) / kMostLanes * kMostLanes; }

// Only while a pass is being prepared.
struct Setup {
  const Pass& pass;
  const Capacity& capacity;
  const Team& team;
  bool deterministic = true;  // See `BackendOptions`.
  GemmCache gemms;
  ByteGemmCache byte_gemms;
  TileConvCache convs;
  std::map<std::vector<float>, std::shared_ptr<const Buffer>> turns;  // Rotary tables, by their frequencies.
  int64_t weight_bytes = 0;
  int64_t scratch_floats = 0;  // The most that a kernel needs on each thread; whole cache lines.
  int64_t staging_bytes = 0;

  int64_t stride(Value value) const { return pass.steps()[value.id].out.columns; }

  void reserve_scratch(int64_t floats) { scratch_floats = std::max(scratch_floats, whole_lines(floats)); }

  // Makes room in `Run::staging` for as many rows as a batch may have.
  void stage(Rows kind, int64_t bytes_a_row, int spare_rows = 0) {
    staging_bytes = std::max(staging_bytes, (most_rows(pass, capacity, kind) + spare_rows) * bytes_a_row);
  }

  // An fp32 copy, counted in `weight_bytes`; empty for an absent tensor. Releases the tensor's pages.
  Buffer copy(const Tensor& tensor);
};

struct Run {
  const Batch& batch;
  const BatchShape& shape;
  const Team& team;
  std::span<const int> offsets;  // Each sequence's first token, then their total.
  std::span<const int> places;   // Each token's, in its sequence.
  std::span<const View> values;  // Each step's result.
  View scratch;                  // A row a thread.
  std::byte* staging;            // Scratch that the threads share, for a quantised copy of a step's input.

  // Empty for an absent value.
  View view(Value value) const { return value ? values[value.id].at(0, value.first_column) : View{}; }
  int first_row(Rows kind, int64_t sequence) const { return shape.first_row(kind, sequence); }

  // Calls body(row) for each live row, on the team.
  template <typename Body>
  void for_each_row(Rows kind, const Body& body) const {
    constexpr int kRowsATask = 32;
    const int rows = shape.rows(kind);
    team.for_each((rows + kRowsATask - 1) / kRowsATask, [&](int64_t task, int /*thread*/) {
      const int first = static_cast<int>(task) * kRowsATask;
      for (int row = first; row < std::min(first + kRowsATask, rows); ++row) body(row);
    });
  }
};

// It holds no part of the checkpoint.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // Writes the live rows of `out`, and nothing else but scratch.
  virtual void run(const Run& run, View out) = 0;
};

class RowNorm {
 public:
  // The weights may be absent. Releases their pages.
  RowNorm(const NormWeights& weights, Setup& setup);

  explicit operator bool() const { return !factors_.empty(); }
  void apply(float* out, const float* in) const {
    normalize_row(out, in, static_cast<int>(factors_.size()),
                  {factors_.data(), offsets_.data(), epsilon_, subtracts_mean_});
  }

 private:
  std::vector<float> factors_;
  std::vector<float> offsets_;
  float epsilon_;
  bool subtracts_mean_;
};

std::unique_ptr<Kernel> make_kernel(const Input& op, Value out, Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Embed& op, Value out, Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Resize& op, Value out, Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Linear& op, Value out, Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Norm& op, Value out, Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Attention& op, Value out, Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Pool& op, Value out, Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Conv& op, Value out, Setup& setup);
std::unique_ptr<Kernel> make_kernel(const GroupNorm& op, Value out, Setup& setup);
std::unique_ptr<Kernel> make_kernel(const StoreSource& op, Value out, Setup& setup);
std::unique_ptr<Kernel> make_kernel(const EmbedChoice& op, Value out, Setup& setup);
std::unique_ptr<Kernel> make_kernel(const CachedAttention& op, Value out, Setup& setup);
std::unique_ptr<Kernel> make_kernel(const Choose& op, Value out, Setup& setup);

// Null unless the kernel is 3x3 with no stride or dilation, and the channels are whole cache lines.
std::unique_ptr<Kernel> make_winograd_kernel(const Conv& op, Value out, Setup& setup);

}  // namespace fuseline::cpu
