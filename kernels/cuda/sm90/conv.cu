// The GEMM's kernel, with an input that the copy engine gathers from pictures: a stage is 64 channels under
// one tap. With upsampling, every other pixel of every other line sees its taps at the same distances in the
// input, so there are four launches, one for each corner of a 2 by 2 square.
#include "kernels/cuda/sm90/gemm_launch.cuh"
#include "kernels/gpu/conv.h"

namespace fuseline::gpu::sm90 {
namespace {

// With fewer, most of a stage would be zeros.
constexpr int kFewestChannels = 32;

// Its rows are the walk's places in all pictures.
struct WalkArgs : ConvArgs {
  AxisWalk x, y;
  int x_half = 0, y_half = 0;  // With upsampling: 1 if the first tap is in the second half of its pixel.
};

tuning::Question gemm_question(const WalkArgs& args) { return gpu::gemm_question(args, "conv-tma"); }

// Past a tap's channels it loads zeros, which cancel the next tap's weights.
class PixelLoader {
 public:
  static CUtensorMap map(const WalkArgs& args, int tile_rows) {
    return pixel_map({args.in.data, args.channels, args.in.stride}, args.size, args.pictures, args.x, args.y,
                     tile_rows);
  }
  static int depth(const WalkArgs& args) {
    return args.across.size * args.down.size * ceil_div(args.channels, kTileColumns);
  }

  __device__ PixelLoader(const WalkArgs& args, unsigned row) : args_(args) {
    const unsigned line = row / args.x.count, picture = line / args.y.count;
    at_ = {0, static_cast<int>(args.x.first + (row - line * args.x.count) * args.x.stride),
           static_cast<int>(args.y.first + (line - picture * args.y.count) * args.y.stride),
           static_cast<int>(picture)};
  }

  __device__ int weight_column(int /*stage*/) const {
    return (tap_y_ * args_.across.size + tap_x_) * round_up<unsigned>(args_.channels, kVector) + at_.x;
  }

  __device__ void load(uint32_t to, const CUtensorMap& from, int /*stage*/, Barrier full) const {
    const int shift = args_.upsamples ? 1 : 0;
    load_pixels(to, from, at_, (args_.x_half + tap_x_ * args_.across.dilation) >> shift,
                (args_.y_half + tap_y_ * args_.down.dilation) >> shift, full);
  }

  __device__ void advance() {
    at_.x += kTileColumns;
    if (at_.x >= args_.channels) at_.x = 0, ++tap_x_;
    if (tap_x_ == args_.across.size) tap_x_ = 0, ++tap_y_;
  }

 private:
  const WalkArgs& args_;
  int4 at_;  // The channel, and the first place.
  int tap_x_ = 0, tap_y_ = 0;
};

// Rows, columns, consumers, cluster, team.
template <int... kParameters>
struct Tile : GemmShape<Operands::kHalves, Finish::kPlain, kParameters...> {
  using Args = WalkArgs;
  using Input = PixelLoader;

  __device__ static int out_row(const Args& args, unsigned row) {
    return args.upsamples ? 2 * row + row / args.x.count * args.out_width : row;
  }
};

void walk(const Launch& launch, const WalkArgs& args) {
  run_chosen<Tile<64, 64, 1, 1>, Tile<64, 128, 1, 1>, Tile<128, 128, 2, 2>, Tile<128, 192, 2, 2>,
             Tile<128, 256, 1, 2, 2>>(launch, args);
}

}  // namespace

bool takes_conv(const ConvArgs& args) {
  const auto takes = [&](const ConvAxis& axis, int out) {
    return axis.stride <= AxisWalk::kLongestStride &&
           std::max({axis.before, axis.after, axis.span() + axis.stride}) <= AxisWalk::kFurthest &&
           (!args.upsamples || (axis.stride == 1 && out % 2 == 0));
  };
  return args.channels >= kFewestChannels && takes(args.across, args.out_width) &&
         takes(args.down, args.out_height()) && (!args.upsamples || args.residual.data == nullptr) &&
         args.size.pixels() * args.in.stride < int64_t{1} << 39;
}

void conv(const Launch& launch, const ConvArgs& args) {
  const int shift = args.upsamples ? 1 : 0;
  for (int corner = 0; corner < 1 << 2 * shift; ++corner) {
    const int left = corner % 2 - args.across.before, top = corner / 2 - args.down.before;
    WalkArgs part = {args,
                     {left >> shift, args.across.stride, args.out_width >> shift},
                     {top >> shift, args.down.stride, args.out_height() >> shift},
                     left & shift,
                     top & shift};
    part.likely_rows = part.x.count * part.y.count * args.pictures;
    part.rows = {.most = part.likely_rows};
    part.out = from_row(args.out, corner / 2 * args.out_width + corner % 2);
    walk(launch, part);
  }
}

}  // namespace fuseline::gpu::sm90
