// The GEMM's kernel, with an input that is gathered from a picture.
#include "kernels/cuda/sm80/gemm_launch.cuh"
#include "kernels/gpu/conv.h"

namespace fuseline::gpu::sm80 {
namespace {

// In place of a `PanelCopier`. Padding, and what lies past the channels or the taps, reads as zeros.
template <int kRowBytes, int kRows>
class PixelCopier {
  static constexpr int kVectors = Panel<kRowBytes>::kVectors;
  static constexpr int kRowsAPass = kWarpgroup / kVectors;
  static constexpr int kPasses = kRows / kRowsAPass;

 public:
  __device__ PixelCopier(const ConvArgs& args, const Region& region)
      : args_(args),
        vectors_(ceil_div(args.channels, kVector)),
        inverse_vectors_(1.0F / vectors_),
        inverse_across_(1.0F / args.across.size),
        rows_(region.rows - own_row()) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const unsigned pixel = region.origin.row + own_row() + pass * kRowsAPass;
      left_[pass] = pixel % args.out_width * args.across.stride - args.across.before;
      top_[pass] = pixel / args.out_width * args.down.stride - args.down.before;
    }
  }

  __device__ void copy(uint32_t panel, int /*row*/, int byte, bool wanted = true, int part = 0,
                       int parts = 1) const {
    const int vector = byte / kVectorBytes + threadIdx.x % kVectors;
    const int tap = quotient(vector, inverse_vectors_), line = quotient(tap, inverse_across_);
    const int channel = (vector - tap * vectors_) * kVector;
    const int bytes = line < args_.down.size ? min(2 * (args_.channels - channel), kVectorBytes) : 0;
    const int shift = args_.upsamples ? 1 : 0;
#pragma unroll
    for (int pass = kPasses * part / parts; pass < kPasses * (part + 1) / parts; ++pass) {
      // Left of the picture or above it, these wrap to beyond its other end.
      const unsigned x = (left_[pass] + (tap - line * args_.across.size) * args_.across.dilation) >> shift;
      const unsigned y = (top_[pass] + line * args_.down.dilation) >> shift;
      const bool inside =
          x < static_cast<unsigned>(args_.size.width) && y < static_cast<unsigned>(args_.size.height);
      copy_bytes(
          panel + Panel<kRowBytes>::offset(own_row(), threadIdx.x % kVectors) + pass * kRowsAPass * kRowBytes,
          vector_at(args_.in, inside ? y * args_.size.width + x : 0, channel), inside ? bytes : 0,
          wanted && pass * kRowsAPass < rows_);
    }
  }

  __device__ void clear_padding(uint32_t /*panel*/, int /*byte*/) const {}

 private:
  __device__ static int own_row() { return threadIdx.x / kVectors; }
  __device__ static int quotient(int value, float inverse) {
    return static_cast<int>((value + 0.5F) * inverse);
  }

  const ConvArgs& args_;
  int vectors_;  // Of a tap.
  float inverse_vectors_, inverse_across_;
  int rows_;
  unsigned left_[kPasses], top_[kPasses];  // The first tap of each of the thread's pixels.
};

template <int kSide, int kRowBytes>
struct ConvShape : GemmShape<Operands::kHalves, Finish::kPlain, kSide, kSide, kRowBytes, 3> {
  using Args = ConvArgs;
  using Input = PixelCopier<kRowBytes, kSide>;

  __device__ static Input input(const Args& args, const Region& region) { return {args, region}; }
};

}  // namespace

void conv(const Launch& launch, const ConvArgs& args) {
  run_chosen<Variant<ConvShape<64, 128>>, Variant<ConvShape<128, 64>>>(launch, args);
}

}  // namespace fuseline::gpu::sm80
