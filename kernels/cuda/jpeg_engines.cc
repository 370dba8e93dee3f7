#include "kernels/cuda/jpeg_engines.h"

#include <array>
#include <cstring>
#include <vector>

#include "base/status.h"
#include "kernels/gpu/host/image_staging.h"
#include "kernels/include/jpeg_decoder.h"

namespace fuseline::gpu {
namespace {

constexpr size_t kSide = GpuJpegDecoder::kLongestSide;
constexpr size_t kResizedSide = GpuJpegDecoder::kLongestResizedSide;
constexpr int kRowAlignment = 256;

// The engines' planes equal libjpeg's, but nvJPEG would interpolate the chroma differently.
constexpr nvjpegOutputFormat_t kOutput = NVJPEG_OUTPUT_YUV;

// nvJPEG's reserve is a number of bytes, which it takes as the shape of an image.
constexpr int kReservedWidth = 6144;
constexpr int kReservedHeight = GpuJpegDecoder::kMostPixels / kReservedWidth;

constexpr size_t kPlaneBytes = GpuJpegDecoder::kMostPixels + kRowAlignment * kSide;
// A record has at most 4 * max(from / to, 1) + 5 numbers.
constexpr size_t kTableBytes = 2 * (4 * kSide + 5 * kResizedSide) * sizeof(int32_t);
constexpr size_t kParcelBytes = kTableBytes + 3 * kResizedSide * kResizedSide;

const unsigned char* bytes_of(std::string_view file) {
  return reinterpret_cast<const unsigned char*>(file.data());
}
uint8_t* bytes_of(const DeviceMemory& memory) { return reinterpret_cast<uint8_t*>(memory.get()); }

size_t result_bytes(const JpegJob& job) {
  return size_t{3} * job.resampling->across.outputs() * job.resampling->down.outputs();
}

// Its waiter sleeps, and leaves the core to those who check the next files.
Event make_blocking_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventBlockingSync | cudaEventDisableTiming), "create an event");
  return Event(event);
}

}  // namespace

JpegEngines::JpegEngines() : stream_(make_stream()), done_(make_blocking_event()) {
  const Nvjpeg& nvjpeg = Nvjpeg::get();
  nvjpegHandle_t handle = nullptr;
  // Each batch is waited for, so nvJPEG's second set of buffers would lie idle.
  check(nvjpeg.create(NVJPEG_BACKEND_HARDWARE, nullptr, nullptr, NVJPEG_FLAGS_HW_DECODE_NO_PIPELINE, &handle),
        "open the GPU's JPEG engines, which need the driver's libnvcuvid.so.1");
  handle_.reset(handle);
  unsigned engines = 0;
  unsigned cores_an_engine = 0;
  check(nvjpeg.count_engines(handle, &engines, &cores_an_engine), "count the JPEG engines");
  count_ = static_cast<int>(engines * cores_an_engine);
  if (count_ == 0) fail(Code::kUnavailable, "the GPU has no JPEG engine");

  nvjpegJpegState_t state = nullptr;
  check(nvjpeg.create_state(handle, &state), "create a decoder");
  state_.reset(state);
  // Growing later would free memory, which waits for the whole GPU.
  check(nvjpeg.reserve(handle, state, count_, kReservedWidth, kReservedHeight, NVJPEG_CSS_444, kOutput),
        "reserve its buffers");
  planes_ = allocate_on_device(3 * kPlaneBytes * count_);
  rgb_ = allocate_on_device(3 * kPlaneBytes);
  halfway_ = allocate_on_device(3 * kSide * kResizedSide);
  parcel_ = allocate_on_device(kParcelBytes);
  parcels_ = allocate_pinned(kParcelBytes * count_);
}

std::optional<Chroma> JpegEngines::inspect(std::string_view file, const StoredImage& image) const {
  int components = 0;
  nvjpegChromaSubsampling_t subsampling = NVJPEG_CSS_UNKNOWN;
  std::array<int, NVJPEG_MAX_COMPONENT> widths{};
  std::array<int, NVJPEG_MAX_COMPONENT> heights{};
  const nvjpegStatus_t status = Nvjpeg::get().inspect(handle_.get(), bytes_of(file), file.size(), &components,
                                                      &subsampling, widths.data(), heights.data());
  if (status != NVJPEG_STATUS_SUCCESS || widths[0] != image.width || heights[0] != image.height)
    return std::nullopt;
  if (subsampling == NVJPEG_CSS_GRAY) return Chroma::kNone;
  if (subsampling == NVJPEG_CSS_444) return Chroma::k444;
  if (subsampling == NVJPEG_CSS_422) return Chroma::k422;
  if (subsampling == NVJPEG_CSS_420) return Chroma::k420;
  return std::nullopt;
}

bool JpegEngines::run(std::span<const JpegJob> jobs) {
  const bool taken = decode(jobs);
  for (size_t slot = 0; taken && slot < jobs.size(); ++slot) resize(jobs[slot], slot);
  check(cudaEventRecord(done_.get(), stream_.get()), "record an event");
  check(cudaEventSynchronize(done_.get()), "decode a JPEG");
  for (size_t slot = 0; taken && slot < jobs.size(); ++slot)
    std::memcpy(jobs[slot].out, parcels_.get() + slot * kParcelBytes + kTableBytes, result_bytes(jobs[slot]));
  return taken;
}

JpegPlanes JpegEngines::planes_of(const JpegJob& job, size_t slot) const {
  uint8_t* first = bytes_of(planes_) + 3 * kPlaneBytes * slot;
  return {.luma = first,
          .blue = first + kPlaneBytes,
          .red = first + 2 * kPlaneBytes,
          .pitch = round_up(job.width, kRowAlignment),
          .width = job.width,
          .height = job.height,
          .chroma = job.chroma};
}

bool JpegEngines::decode(std::span<const JpegJob> jobs) {
  std::vector<const unsigned char*> files;
  std::vector<size_t> lengths;
  std::vector<nvjpegImage_t> images;
  for (const JpegJob& job : jobs) {
    const JpegPlanes planes = planes_of(job, images.size());
    const auto pitch = static_cast<size_t>(planes.pitch);
    files.push_back(bytes_of(job.file));
    lengths.push_back(job.file.size());
    images.push_back({.channel = {planes.luma, planes.blue, planes.red}, .pitch = {pitch, pitch, pitch}});
  }
  const Nvjpeg& nvjpeg = Nvjpeg::get();
  const auto count = static_cast<int>(jobs.size());
  return nvjpeg.begin_batch(handle_.get(), state_.get(), count, 1, kOutput) == NVJPEG_STATUS_SUCCESS &&
         nvjpeg.decode_batch(handle_.get(), state_.get(), files.data(), lengths.data(), images.data(),
                             stream_.get()) == NVJPEG_STATUS_SUCCESS;
}

void JpegEngines::resize(const JpegJob& job, size_t slot) {
  const auto& [across, down, down_first] = *job.resampling;
  std::byte* parcel = parcels_.get() + slot * kParcelBytes;
  size_t table_bytes = 0;
  const AxisEntry horizontal = write_table(across, parcel, table_bytes);
  const AxisEntry vertical = write_table(down, parcel, table_bytes);
  check(cudaMemcpyAsync(parcel_.get(), parcel, table_bytes, cudaMemcpyHostToDevice, stream_.get()),
        "upload tables");

  planes_to_rgb(stream_.get(), planes_of(job, slot), bytes_of(rgb_));
  uint8_t* tables = bytes_of(parcel_);
  uint8_t* halfway = bytes_of(halfway_);
  const int64_t pitch = int64_t{3} * job.width;
  const int halfway_width = down_first ? across.extent : across.outputs();
  resample_axis(stream_.get(), {.in = bytes_of(rgb_) + down.origin * pitch + int64_t{3} * across.origin,
                                .in_pitch = pitch,
                                .data = tables,
                                .axis = down_first ? vertical : horizontal,
                                .vertical = down_first,
                                .out = halfway,
                                .width = halfway_width,
                                .height = down_first ? down.outputs() : down.extent});
  resample_axis(stream_.get(), {.in = halfway,
                                .in_pitch = int64_t{3} * halfway_width,
                                .data = tables,
                                .axis = down_first ? horizontal : vertical,
                                .vertical = !down_first,
                                .out = tables + kTableBytes,
                                .width = across.outputs(),
                                .height = down.outputs()});
  check(cudaMemcpyAsync(parcel + kTableBytes, tables + kTableBytes, result_bytes(job), cudaMemcpyDeviceToHost,
                        stream_.get()),
        "download an image");
}

}  // namespace fuseline::gpu
