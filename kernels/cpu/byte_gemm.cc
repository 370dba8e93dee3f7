#include "kernels/cpu/byte_gemm.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "base/status.h"

namespace fuseline::cpu {
namespace {

std::optional<Held> held_in_test;

class LibraryGemm final : public ByteGemm {
 public:
  LibraryGemm(const GemmShape& shape, int threads) : threads_(threads) {
    using dnnl::memory;
    using enum memory::data_type;
    dnnl::primitive_attr options;
    options.set_scratchpad_mode(dnnl::scratchpad_mode::user);

    // The tallest product chooses the weights' layout, and the others take it.
    packed_ = {{shape.depth, shape.columns}, s8, memory::format_tag::any};
    memory::dim scratch_bytes = 1;
    for (const int height : kHeights) {
      const memory::desc in({height, shape.depth}, u8, memory::dims{shape.in_stride, 1});
      const memory::desc sums({height, shape.columns}, s32, memory::format_tag::ab);
      const dnnl::matmul::primitive_desc product(engine_, in, packed_, sums, options);
      packed_ = product.weights_desc();
      products_.emplace_back(product);
      scratch_bytes = std::max(scratch_bytes, static_cast<memory::dim>(product.scratchpad_desc().get_size()));
      for (Thread& thread : threads_) {
        thread.in.emplace_back(in, engine_, nullptr);
        thread.sums.emplace_back(sums, engine_, nullptr);
      }
    }
    for (Thread& thread : threads_) {
      thread.stream = dnnl::stream(engine_);
      thread.weights = {packed_, engine_, DNNL_MEMORY_NONE};
      thread.scratch = {{{scratch_bytes}, u8, memory::format_tag::a}, engine_};
    }
    plain_ = {{shape.depth, shape.columns}, s8, memory::format_tag::ba};
    packer_ = dnnl::reorder::primitive_desc(engine_, plain_, engine_, packed_);
  }

  int32_t surplus(std::span<const int8_t> weights) const override {
    return 128 * std::accumulate(weights.begin(), weights.end(), 0);
  }

  size_t packed_bytes() const override { return (packed_.get_size() + 63) / 64 * 64; }

  void pack(const int8_t* weights, std::byte* packed, int thread) const override {
    dnnl::memory from(plain_, engine_, const_cast<int8_t*>(weights));
    dnnl::memory to(packed_, engine_, packed);
    packer_.execute(threads_[thread].stream, from, to);
  }

  void multiply(const std::byte* in, const std::byte* packed, int32_t* sums, int rows,
                int thread) const override {
    const auto rung = std::ranges::count_if(kHeights, [=](int height) { return height >= rows; }) - 1;
    const Thread& own = threads_[thread];
    own.in[rung].set_data_handle(const_cast<std::byte*>(in));
    own.weights.set_data_handle(const_cast<std::byte*>(packed));
    own.sums[rung].set_data_handle(sums);
    // The C call takes its arguments without building a hash map first.
    const std::array<dnnl_exec_arg_t, 4> arguments{{{DNNL_ARG_SRC, own.in[rung].get()},
                                                    {DNNL_ARG_WEIGHTS, own.weights.get()},
                                                    {DNNL_ARG_DST, own.sums[rung].get()},
                                                    {DNNL_ARG_SCRATCHPAD, own.scratch.get()}}};
    const dnnl_status_t status =
        dnnl_primitive_execute(products_[rung].get(), own.stream.get(), arguments.size(), arguments.data());
    if (status != dnnl_success)
      fail(Code::kUnavailable, "oneDNN failed with status {}", static_cast<int>(status));
  }

 private:
  // No further apart than `kSpareRows`. An AMX tile has 16 rows.
  static constexpr std::array kHeights{Gemm::kTallest, 160, 128, 96, 64, 48, 32, 24, 16, 12, 8, 4, 2};

  // A call points these at its operands, so each thread needs its own.
  struct Thread {
    dnnl::stream stream;
    dnnl::memory weights, scratch;
    std::vector<dnnl::memory> in, sums;  // One a height.
  };

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::memory::desc plain_, packed_;
  dnnl::reorder packer_;
  std::vector<dnnl::matmul> products_;  // One a height.
  std::vector<Thread> threads_;
};

class WideGemm final : public ByteGemm {
 public:
  explicit WideGemm(const GemmShape& shape) : shape_(shape) {}

  int32_t surplus(std::span<const int8_t> w) const override {
    int32_t sum = 0;
    for (size_t i = 0; i < w.size(); i += 4) sum += w[i] * w[i + 2] + w[i + 1] * w[i + 3];
    return sum;
  }

  size_t packed_bytes() const override { return int64_t{shape_.columns} * shape_.depth; }

  void pack(const int8_t* weights, std::byte* packed, int /*thread*/) const override {
    const int strip = strip_columns();
    for (int first = 0; first < shape_.columns; first += strip) {
      for (int pair = 0; pair < shape_.depth; pair += 2) {
        for (int64_t c = first; c < first + strip; ++c, packed += 2)
          std::memcpy(packed, weights + c * shape_.depth + pair, 2);
      }
    }
  }

  void multiply(const std::byte* in, const std::byte* packed, int32_t* sums, int rows,
                int /*thread*/) const override {
    multiply_wide(shape_, in, reinterpret_cast<const int8_t*>(packed), sums, rows);
  }

 private:
  GemmShape shape_;
};

}  // namespace

Held held_here() {
  if (held_in_test) return *held_in_test;
#ifdef __x86_64__
  for (const dnnl_cpu_isa_t vnni : {dnnl_cpu_isa_avx2_vnni, dnnl_cpu_isa_avx512_core_vnni}) {
    // Each set's bits include those of the sets that it extends.
    if ((dnnl_get_effective_cpu_isa() & vnni) == vnni) return Held::kUnsigned;
  }
#endif
  return Held::kWide;
}

void hold_for_test(std::optional<Held> held) { held_in_test = held; }

std::unique_ptr<ByteGemm> make_byte_gemm(Held held, const GemmShape& shape, int threads) {
  if (held == Held::kWide) return std::make_unique<WideGemm>(shape);
  try {
    return std::make_unique<LibraryGemm>(shape, threads);
  } catch (const dnnl::error& error) {
    fail(error.status == dnnl_out_of_memory ? Code::kResourceExhausted : Code::kUnsupported,
         "linear: oneDNN cannot multiply by a {}x{} matrix of int8: {}", shape.columns, shape.depth,
         error.what());
  }
}

}  // namespace fuseline::cpu
