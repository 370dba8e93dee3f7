// What the C functions share: each checks its arguments, launches, and turns an exception into a status.
#pragma once

#include "base/status.h"
#include "kernels/gpu/launch.h"
#include "kernels/include/fuseline_kernels.h"
#include "kernels/include/linear.h"

namespace fuseline::gpu {

// Of the exception that is being handled, which becomes the last error.
FuselineStatus failed_status();

template <typename Body>
FuselineStatus status_of(const Body& body) {
  try {
    body();
    return FUSELINE_OK;
  } catch (...) {
    return failed_status();
  }
}

template <typename Struct>
Struct read_struct(std::string_view op, const Struct* given) {
  if (given == nullptr) fail(Code::kInvalidArgument, "{}: its arguments must not be null", op);
  if (given->struct_size != sizeof(Struct)) {
    fail(Code::kInvalidArgument, "{}: struct_size must be the struct's sizeof, {} in this version, not {}",
         op, sizeof(Struct), given->struct_size);
  }
  return *given;
}

// These throw kInvalidArgument, naming the op and the field.
DType narrow_type(std::string_view op, int32_t type);
ByteType read_byte_type(std::string_view op, int32_t type);
Activation read_activation(std::string_view op, int32_t activation);
void require_range(std::string_view op, std::string_view name, int64_t value, int64_t least, int64_t most);
void require_aligned(std::string_view op, std::string_view name, const void* data);
Matrix read_rows(std::string_view op, std::string_view name, const FuselineRows& rows, int columns,
                 int element_bytes = 2);

// On the thread's current GPU. Throws kUnsupported if that lacks `bytes`.
Launch launch_on(std::string_view op, void* stream, int32_t type, std::optional<ByteType> bytes = {});

}  // namespace fuseline::gpu
