#include "kernels/cpu/tile_conv.h"

#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>
#include <vector>

#include "base/status.h"

namespace fuseline::cpu {

using dnnl::memory;

struct TileConv::State {
  // A call points these at its operands, so each thread needs its own.
  struct Thread {
    dnnl::stream stream;
    std::unordered_map<int, memory> arguments;
  };

  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  memory::desc plain, packed;
  dnnl::reorder packer;
  dnnl::convolution_forward convolution;
  std::vector<Thread> threads;
};

TileConv::TileConv(const TileConvShape& shape, int threads) : state_(std::make_unique<State>()) {
  using Tag = memory::format_tag;
  constexpr auto kType = memory::data_type::f32;
  State& state = *state_;
  const auto& [inputs, outputs, across, down] = shape;
  try {
    dnnl::primitive_attr options;
    options.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    options.set_fpmath_mode(dnnl::fpmath_mode::strict);
    const memory::dims weights{outputs, inputs, down.size, across.size};
    const dnnl::convolution_forward::primitive_desc made(
        state.engine, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
        {{1, inputs, down.inputs(), across.inputs()}, kType, Tag::nhwc}, {weights, kType, Tag::any},
        {{outputs}, kType, Tag::a}, {{1, outputs, down.outputs, across.outputs}, kType, Tag::nhwc},
        {down.stride, across.stride}, {down.dilation - 1, across.dilation - 1}, {0, 0}, {0, 0}, options);
    state.convolution = made;
    state.plain = {weights, kType, Tag::oihw};
    state.packed = made.weights_desc();
    state.packer = dnnl::reorder::primitive_desc(state.engine, state.plain, state.engine, state.packed);
    const auto unplaced = [&](const memory::desc& desc) {
      return memory(desc, state.engine, DNNL_MEMORY_NONE);
    };
    for (int i = 0; i < threads; ++i) {
      state.threads.push_back({dnnl::stream(state.engine),
                               {{DNNL_ARG_SRC, unplaced(made.src_desc())},
                                {DNNL_ARG_WEIGHTS, unplaced(state.packed)},
                                {DNNL_ARG_BIAS, unplaced(made.bias_desc())},
                                {DNNL_ARG_DST, unplaced(made.dst_desc())},
                                {DNNL_ARG_SCRATCHPAD, memory(made.scratchpad_desc(), state.engine)}}});
    }
  } catch (const dnnl::error& error) {
    fail(error.status == dnnl_out_of_memory ? Code::kResourceExhausted : Code::kUnsupported,
         "conv: oneDNN cannot convolve {} channels to {} with a {}x{} kernel: {}", inputs, outputs,
         across.size, down.size, error.what());
  }
}

TileConv::~TileConv() = default;

size_t TileConv::packed_bytes() const { return (state_->packed.get_size() + 63) / 64 * 64; }

void TileConv::pack(const float* weights, std::byte* packed, int thread) const {
  memory from(state_->plain, state_->engine, const_cast<float*>(weights));
  memory to(state_->packed, state_->engine, packed);
  state_->packer.execute(state_->threads[thread].stream, from, to);
}

void TileConv::convolve(const float* in, const std::byte* packed, const float* bias, float* out,
                        int thread) const {
  const State::Thread& own = state_->threads[thread];
  own.arguments.at(DNNL_ARG_SRC).set_data_handle(const_cast<float*>(in));
  own.arguments.at(DNNL_ARG_WEIGHTS).set_data_handle(const_cast<std::byte*>(packed));
  own.arguments.at(DNNL_ARG_BIAS).set_data_handle(const_cast<float*>(bias));
  own.arguments.at(DNNL_ARG_DST).set_data_handle(out);
  try {
    state_->convolution.execute(own.stream, own.arguments);
  } catch (const dnnl::error& error) {
    fail(Code::kUnavailable, "oneDNN failed with status {}", static_cast<int>(error.status));
  }
}

}  // namespace fuseline::cpu
