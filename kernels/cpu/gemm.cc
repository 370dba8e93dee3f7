#include "kernels/cpu/gemm.h"

#include <algorithm>
#include <array>
#include <oneapi/dnnl/dnnl.hpp>
#include <random>
#include <span>
#include <vector>

#include "base/status.h"
#include "kernels/cpu/buffer.h"

namespace fuseline::cpu {
namespace {

using dnnl::memory;
constexpr auto kFloat = memory::data_type::f32;

// oneDNN's inner kernels hold 6 rows of the result in registers.
constexpr std::array kHeights{Gemm::kTallest, 96, 48, 42, 36, 30, 24, 18, 12, 6, 5, 4, 3, 2, 1};

}  // namespace

struct Gemm::State {
  // A call points these at its operands, so each thread needs its own.
  struct Operands {
    memory in, out;
  };
  struct Thread {
    dnnl::stream stream;
    memory weights, bias, scratch;
    std::vector<Operands> operands;            // One a height.
    std::vector<float> padded_in, padded_out;  // For rows that are fewer than the shortest rung.
  };

  // The product of `kHeights[rung]` rows, with the weights and bias that `own` points at.
  void run(size_t rung, const Thread& own, const float* in, float* out) const {
    const Operands& operands = own.operands[rung];
    operands.in.set_data_handle(const_cast<float*>(in));
    operands.out.set_data_handle(out);
    // The C call takes its arguments without building a hash map first.
    const std::array<dnnl_exec_arg_t, 5> arguments{{{DNNL_ARG_SRC, operands.in.get()},
                                                    {DNNL_ARG_WEIGHTS, own.weights.get()},
                                                    {DNNL_ARG_BIAS, own.bias.get()},
                                                    {DNNL_ARG_DST, operands.out.get()},
                                                    {DNNL_ARG_SCRATCHPAD, own.scratch.get()}}};
    const dnnl_status_t status =
        dnnl_primitive_execute(products[rung].get(), own.stream.get(), arguments.size(), arguments.data());
    if (status != dnnl_success)
      fail(Code::kUnavailable, "oneDNN failed with status {}", static_cast<int>(status));
  }

  GemmShape shape;
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  memory::desc plain, packed;
  dnnl::reorder packer;
  std::vector<dnnl::matmul> products;  // One a height.
  std::vector<size_t> rungs;           // The heights in use, as places in `kHeights`.
  std::vector<Thread> threads;
};

Gemm::Gemm(const GemmShape& shape, int threads, bool deterministic) : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.shape = shape;
  state.threads.resize(threads);
  try {
    dnnl::primitive_attr options;
    options.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    // Otherwise ONEDNN_DEFAULT_FPMATH_MODE, which some images set, would allow bf16.
    options.set_fpmath_mode(dnnl::fpmath_mode::strict);

    // The tallest product chooses the weights' layout, and the others take it.
    state.packed = {{shape.depth, shape.columns}, kFloat, memory::format_tag::any};
    const memory::desc bias({1, shape.columns}, kFloat, memory::format_tag::ab);
    memory::dim scratch_bytes = 1;
    for (const int height : kHeights) {
      const memory::desc in({height, shape.depth}, kFloat, memory::dims{shape.in_stride, 1});
      const memory::desc out({height, shape.columns}, kFloat, memory::dims{shape.out_stride, 1});
      const dnnl::matmul::primitive_desc product(state.engine, in, state.packed, bias, out, options);
      state.packed = product.weights_desc();
      state.rungs.push_back(state.products.size());
      state.products.emplace_back(product);
      scratch_bytes = std::max(scratch_bytes, static_cast<memory::dim>(product.scratchpad_desc().get_size()));
      for (State::Thread& thread : state.threads) {
        thread.operands.push_back(
            {{in, state.engine, DNNL_MEMORY_NONE}, {out, state.engine, DNNL_MEMORY_NONE}});
      }
    }
    for (State::Thread& thread : state.threads) {
      thread.stream = dnnl::stream(state.engine);
      thread.weights = {state.packed, state.engine, DNNL_MEMORY_NONE};
      thread.bias = {bias, state.engine, DNNL_MEMORY_NONE};
      thread.scratch = {{{scratch_bytes}, memory::data_type::u8, memory::format_tag::a}, state.engine};
    }
    state.plain = {{shape.depth, shape.columns}, kFloat, memory::format_tag::ba};
    state.packer = dnnl::reorder::primitive_desc(state.engine, state.plain, state.engine, state.packed);
  } catch (const dnnl::error& error) {
    fail(error.status == dnnl_out_of_memory ? Code::kResourceExhausted : Code::kUnsupported,
         "linear: oneDNN cannot multiply by a {}x{} matrix: {}", shape.columns, shape.depth, error.what());
  }
  if (deterministic) keep_heights_that_agree();
}

// oneDNN may add in another order for another height, or for a row's place in a product, and promises
// nothing. The order does not depend on the values, so one random row in every place shows it.
void Gemm::keep_heights_that_agree() {
  State& state = *state_;
  const GemmShape& shape = state.shape;
  std::minstd_rand generator;
  const auto random = [&](size_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(generator()) * 0x1p-30F - 1;
    return values;
  };
  const std::vector<float> row = random(shape.depth);
  std::vector<float> bias = random(shape.columns);
  const Buffer weights(packed_bytes());
  pack(random(row.size() * bias.size()).data(), weights.data(), 0);
  const State::Thread& own = state.threads.front();
  own.weights.set_data_handle(weights.data());
  own.bias.set_data_handle(bias.data());
  const Buffer in(kTallest * shape.in_stride * sizeof(float));
  const Buffer out(kTallest * shape.out_stride * sizeof(float));
  for (int r = 0; r < kTallest; ++r) std::ranges::copy(row, in.floats() + r * shape.in_stride);
  const auto result = [&](int r) { return std::span(out.floats() + r * shape.out_stride, bias.size()); };

  // The tallest product that agrees with itself sets the bits; that of one row always does.
  std::vector<float> expected;
  state.rungs.clear();
  for (size_t rung = 0; rung < kHeights.size(); ++rung) {
    state.run(rung, own, in.floats(), out.floats());
    if (state.rungs.empty()) expected.assign(result(0).begin(), result(0).end());
    int r = 0;
    while (r < kHeights[rung] && std::ranges::equal(result(r), expected)) ++r;
    if (r == kHeights[rung]) state.rungs.push_back(rung);
  }
  const int shortest = kHeights[state.rungs.back()];
  if (shortest == 1) return;
  for (State::Thread& thread : state.threads) {
    thread.padded_in.resize(shortest * shape.in_stride);
    thread.padded_out.resize(shortest * shape.out_stride);
  }
}

Gemm::~Gemm() = default;

size_t Gemm::packed_bytes() const { return (state_->packed.get_size() + 63) / 64 * 64; }

void Gemm::pack(const float* weights, std::byte* packed, int thread) const {
  memory from(state_->plain, state_->engine, const_cast<float*>(weights));
  memory to(state_->packed, state_->engine, packed);
  state_->packer.execute(state_->threads[thread].stream, from, to);
}

void Gemm::multiply(const float* in, const std::byte* packed, const float* bias, float* out, int rows,
                    int thread) const {
  const GemmShape& shape = state_->shape;
  State::Thread& own = state_->threads[thread];
  own.weights.set_data_handle(const_cast<std::byte*>(packed));
  own.bias.set_data_handle(const_cast<float*>(bias));
  for (const size_t rung : state_->rungs) {
    for (; rows >= kHeights[rung]; rows -= kHeights[rung]) {
      state_->run(rung, own, in, out);
      in += kHeights[rung] * shape.in_stride;
      out += kHeights[rung] * shape.out_stride;
    }
  }
  if (rows == 0) return;
  for (int r = 0; r < rows; ++r)
    std::copy_n(in + r * shape.in_stride, shape.depth, &own.padded_in[r * shape.in_stride]);
  state_->run(state_->rungs.back(), own, own.padded_in.data(), own.padded_out.data());
  for (int r = 0; r < rows; ++r)
    std::copy_n(&own.padded_out[r * shape.out_stride], shape.columns, out + r * shape.out_stride);
}

}  // namespace fuseline::cpu
