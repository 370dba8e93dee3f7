// A GPU's JPEG engines, with a stream and the memory to decode and resize an image on each.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "kernels/cuda/jpeg_colour.h"
#include "kernels/cuda/nvjpeg_library.h"
#include "kernels/gpu/host/runtime.h"
#include "kernels/resample.h"

namespace fuseline::gpu {

// An image that `GpuJpegDecoder::suits`.
struct JpegJob {
  std::string_view file;
  int width = 0;
  int height = 0;
  Chroma chroma = Chroma::kNone;
  const Resampling* resampling = nullptr;
  uint8_t* out = nullptr;
};

// The constructor and `run` need the GPU to be selected.
class JpegEngines {
 public:
  JpegEngines();

  int count() const { return count_; }
  // Nothing for a file that they cannot take, or that has another size. Thread-safe.
  std::optional<Chroma> inspect(std::string_view file, const StoredImage& image) const;
  // At most `count` jobs, from one thread at a time. Blocks. False if nvJPEG fails, as it does for a whole
  // batch.
  bool run(std::span<const JpegJob> jobs);

 private:
  static void close(nvjpegHandle_t handle) { Nvjpeg::get().destroy(handle); }
  static void close_state(nvjpegJpegState_t state) { Nvjpeg::get().destroy_state(state); }

  JpegPlanes planes_of(const JpegJob& job, size_t slot) const;
  bool decode(std::span<const JpegJob> jobs);
  void resize(const JpegJob& job, size_t slot);

  Stream stream_;
  Event done_;
  Owner<nvjpegHandle_t, close> handle_;
  Owner<nvjpegJpegState_t, close_state> state_;
  int count_ = 0;
  DeviceMemory planes_;  // A slot a job.
  // The stream resizes one image at a time, so the jobs share these three.
  DeviceMemory rgb_;
  DeviceMemory halfway_;
  DeviceMemory parcel_;   // Tables, and then the result.
  PinnedMemory parcels_;  // The same on the host, a slot a job.
};

}  // namespace fuseline::gpu
