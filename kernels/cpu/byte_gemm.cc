#include "kernels/cpu/byte_gemm.h"

#include <algorithm>
#include <array>
#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

#include "base/status.h"
#include "kernels/cpu/buffer.h"

namespace fuseline::cpu {
namespace {

// Tallest first, and no further apart than `kSpareRows`. An AMX tile has 16 rows.
constexpr std::array kByteHeights{Gemm::kTallest, 160, 128, 96, 64, 48, 32, 24, 16, 12, 8, 4, 2};

std::optional<bool> assumed_exact;

}  // namespace

bool byte_gemm_is_exact() {
#ifdef __x86_64__
  // Each set's bits include those of the sets that it extends.
  const auto has = [](dnnl_cpu_isa_t wanted) { return (dnnl_get_effective_cpu_isa() & wanted) == wanted; };
  return assumed_exact.value_or(has(dnnl_cpu_isa_avx2_vnni) || has(dnnl_cpu_isa_avx512_core_vnni));
#else
  return assumed_exact.value_or(false);
#endif
}

void assume_byte_gemm_is_exact(std::optional<bool> exact) { assumed_exact = exact; }

struct ByteGemm::State {
  // A call points these at its operands, so each thread needs its own.
  struct Thread {
    dnnl::stream stream;
    dnnl::memory weights, scratch;
    std::vector<dnnl::memory> in, sums;  // One a height.
  };

  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::memory::desc plain, packed;
  dnnl::reorder packer;
  std::vector<dnnl::matmul> products;  // One a height.
  std::vector<Thread> threads;
  Buffer sums;  // The tallest tile, for each thread.
};

ByteGemm::ByteGemm(const GemmShape& shape, int threads) : state_(std::make_unique<State>()) {
  using dnnl::memory;
  using enum memory::data_type;
  State& state = *state_;
  state.threads.resize(threads);
  const size_t tile_bytes = Gemm::kTallest * shape.out_stride * sizeof(int32_t);
  state.sums = Buffer(threads * tile_bytes);
  try {
    dnnl::primitive_attr options;
    options.set_scratchpad_mode(dnnl::scratchpad_mode::user);

    // The tallest product chooses the weights' layout, and the others take it.
    state.packed = {{shape.depth, shape.columns}, s8, memory::format_tag::any};
    memory::dim scratch_bytes = 1;
    for (const int height : kByteHeights) {
      const memory::desc in({height, shape.depth}, u8, memory::dims{shape.in_stride, 1});
      const memory::desc sums({height, shape.columns}, s32, memory::dims{shape.out_stride, 1});
      const dnnl::matmul::primitive_desc product(state.engine, in, state.packed, sums, options);
      state.packed = product.weights_desc();
      state.products.emplace_back(product);
      scratch_bytes = std::max(scratch_bytes, static_cast<memory::dim>(product.scratchpad_desc().get_size()));
      for (int thread = 0; thread < threads; ++thread) {
        state.threads[thread].in.emplace_back(in, state.engine, nullptr);
        state.threads[thread].sums.emplace_back(sums, state.engine, state.sums.data() + thread * tile_bytes);
      }
    }
    for (State::Thread& thread : state.threads) {
      thread.stream = dnnl::stream(state.engine);
      thread.weights = {state.packed, state.engine, DNNL_MEMORY_NONE};
      thread.scratch = {{{scratch_bytes}, u8, memory::format_tag::a}, state.engine};
    }
    state.plain = {{shape.depth, shape.columns}, s8, memory::format_tag::ba};
    state.packer = dnnl::reorder::primitive_desc(state.engine, state.plain, state.engine, state.packed);
  } catch (const dnnl::error& error) {
    fail(error.status == dnnl_out_of_memory ? Code::kResourceExhausted : Code::kUnsupported,
         "linear: oneDNN cannot multiply by a {}x{} matrix of int8: {}", shape.columns, shape.depth,
         error.what());
  }
}

ByteGemm::~ByteGemm() = default;

size_t ByteGemm::packed_bytes() const { return (state_->packed.get_size() + 63) / 64 * 64; }

void ByteGemm::pack(const int8_t* weights, std::byte* packed, int thread) const {
  dnnl::memory from(state_->plain, state_->engine, const_cast<int8_t*>(weights));
  dnnl::memory to(state_->packed, state_->engine, packed);
  state_->packer.execute(state_->threads[thread].stream, from, to);
}

const int32_t* ByteGemm::multiply(const std::byte* in, const std::byte* packed, int rows, int thread) const {
  const auto rung = std::ranges::count_if(kByteHeights, [=](int height) { return height >= rows; }) - 1;
  const State::Thread& own = state_->threads[thread];
  own.in[rung].set_data_handle(const_cast<std::byte*>(in));
  own.weights.set_data_handle(const_cast<std::byte*>(packed));
  // The C call takes its arguments without building a hash map first.
  const std::array<dnnl_exec_arg_t, 4> arguments{{{DNNL_ARG_SRC, own.in[rung].get()},
                                                  {DNNL_ARG_WEIGHTS, own.weights.get()},
                                                  {DNNL_ARG_DST, own.sums[rung].get()},
                                                  {DNNL_ARG_SCRATCHPAD, own.scratch.get()}}};
  const dnnl_status_t status = dnnl_primitive_execute(state_->products[rung].get(), own.stream.get(),
                                                      arguments.size(), arguments.data());
  if (status != dnnl_success)
    fail(Code::kUnavailable, "oneDNN failed with status {}", static_cast<int>(status));
  return static_cast<const int32_t*>(own.sums[rung].get_data_handle());
}

}  // namespace fuseline::cpu
