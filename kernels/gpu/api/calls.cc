#include "kernels/gpu/api/calls.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <string>

#include "kernels/gpu/dense_attention.h"
#include "kernels/gpu/device.h"

namespace fuseline::gpu {
namespace {

thread_local std::string last_error;

// Describing a GPU takes far longer than a launch.
const Gpu& current_gpu() {
  static std::mutex mutex;
  static std::map<int, Gpu> known;
  int index = 0;
  check(GPU_API(GetDevice)(&index), "find the current GPU");
  // A new thread has no context until then, and Hopper's tensor maps need one.
  check(GPU_API(SetDevice)(index), "select the GPU");
  const std::scoped_lock lock(mutex);
  const auto found = known.find(index);
  return found != known.end() ? found->second
                              : known[index] = select_gpu(index, cuda_kernels_of_environment());
}

}  // namespace

FuselineStatus failed_status() {
  Status status = current_status();
  last_error = std::move(status.message);
  if (status.code == Code::kInvalidArgument) return FUSELINE_INVALID_ARGUMENT;
  return status.code == Code::kUnsupported ? FUSELINE_UNSUPPORTED : FUSELINE_FAILED;
}

DType narrow_type(std::string_view op, int32_t type) {
  if (type != FUSELINE_FP16 && type != FUSELINE_BF16)
    fail(Code::kInvalidArgument, "{}: the type must be FUSELINE_FP16 or FUSELINE_BF16, not {}", op, type);
  return type == FUSELINE_FP16 ? DType::kF16 : DType::kBF16;
}

ByteType read_byte_type(std::string_view op, int32_t type) {
  if (type != FUSELINE_INT8 && type != FUSELINE_FP8)
    fail(Code::kInvalidArgument, "{}: the byte type must be FUSELINE_INT8 or FUSELINE_FP8, not {}", op, type);
  return type == FUSELINE_INT8 ? ByteType::kInt8 : ByteType::kFp8;
}

Activation read_activation(std::string_view op, int32_t activation) {
  using enum Activation;
  constexpr std::array kKinds = {kNone, kGelu, kGeluTanh, kQuickGelu, kSilu, kRelu, kTanh};
  require_range(op, "activation", activation, 0, FUSELINE_TANH);
  return kKinds[activation];
}

void require_range(std::string_view op, std::string_view name, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most)
    fail(Code::kInvalidArgument, "{}: {} must be from {} to {}, not {}", op, name, least, most, value);
}

void require_aligned(std::string_view op, std::string_view name, const void* data) {
  if (data == nullptr) fail(Code::kInvalidArgument, "{}: {} must not be null", op, name);
  if (reinterpret_cast<uintptr_t>(data) % kVectorBytes != 0)
    fail(Code::kInvalidArgument, "{}: {} must be at a multiple of 16 bytes, not at {}", op, name, data);
}

Matrix read_rows(std::string_view op, std::string_view name, const FuselineRows& rows, int columns,
                 int element_bytes) {
  require_aligned(op, name, rows.data);
  const int vector = kVectorBytes / element_bytes;
  if (rows.stride < columns || rows.stride % vector != 0 || rows.stride > kLongestRowStride) {
    fail(Code::kInvalidArgument, "{}: the stride of {} must be a multiple of {} from {} to {}, not {}", op,
         name, vector, columns, kLongestRowStride, rows.stride);
  }
  return {rows.data, columns, rows.stride, element_bytes};
}

Launch launch_on(std::string_view op, void* stream, int32_t type, std::optional<ByteType> bytes) {
  const DType narrow = narrow_type(op, type);
  const Gpu& gpu = current_gpu();
  if (bytes && std::ranges::count(gpu.info.byte_types, *bytes) == 0)
    fail(Code::kUnsupported, "{}: there are no {} kernels for {} ({})", op, byte_type_name(*bytes),
         gpu.info.id, gpu.info.name);
  Launch launch = gpu.launch;
  launch.stream = static_cast<StreamHandle>(stream);
  launch.type = narrow;
  launch.chooser = &tuning::built_in_chooser();
  launch.architecture = gpu.info.architecture;
  return launch;
}

extern "C" {

const char* fuseline_last_error() { return last_error.c_str(); }

const char* fuseline_runtime() { return std::string_view(kRuntimeName) == "HIP" ? "hip" : "cuda"; }

}  // extern "C"

}  // namespace fuseline::gpu
