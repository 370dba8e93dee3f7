// Stands in for cuda/jpeg_decoder.cc in a build without CUDA, or without nvJPEG's header.
#include "base/status.h"
#include "kernels/include/jpeg_decoder.h"

namespace fuseline {

std::unique_ptr<GpuJpegDecoder> open_jpeg_decoder(const Device& device) {
  if (!is_gpu(device.kind)) fail(Code::kUnsupported, "the device is no GPU");
  if (device.kind != DeviceKind::kCuda) fail(Code::kUnsupported, "nvJPEG needs an NVIDIA GPU");
  fail(Code::kUnsupported, "this build was made without nvjpeg.h");
}

}  // namespace fuseline
