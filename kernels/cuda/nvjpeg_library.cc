#include "kernels/cuda/nvjpeg_library.h"

#include <dlfcn.h>

#include "base/status.h"

namespace fuseline::gpu {
namespace {

// Where the loader finds it, which looks first among an installed program's own libraries, or else where the
// build did.
void* open_library() {
  const std::string name = text("libnvjpeg.so.{}", NVJPEG_VER_MAJOR);
  for (const std::string& path : {name, FUSELINE_NVJPEG_FOLDER "/" + name}) {
    if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  }
  fail(Code::kUnavailable, "{} cannot be loaded; add its folder to LD_LIBRARY_PATH", name);
}

Nvjpeg load() {
  void* library = open_library();
  const auto find = [library]<typename Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr) fail(Code::kUnavailable, "this nvJPEG is too old: it has no {}", name);
  };
  Nvjpeg api{};
  find(api.get_property, "nvjpegGetProperty");
  find(api.create, "nvjpegCreateEx");
  find(api.destroy, "nvjpegDestroy");
  find(api.count_engines, "nvjpegGetHardwareDecoderInfo");
  find(api.inspect, "nvjpegGetImageInfo");
  find(api.create_state, "nvjpegJpegStateCreate");
  find(api.destroy_state, "nvjpegJpegStateDestroy");
  find(api.reserve, "nvjpegDecodeBatchedPreAllocate");
  find(api.begin_batch, "nvjpegDecodeBatchedInitialize");
  find(api.decode_batch, "nvjpegDecodeBatched");
  return api;
}

}  // namespace

const Nvjpeg& Nvjpeg::get() {
  static const Nvjpeg api = load();
  return api;
}

std::string Nvjpeg::version() const {
  const auto number = [this](libraryPropertyType part) {
    int value = 0;
    check(get_property(part, &value), "tell its version");
    return value;
  };
  return text("{}.{}.{}", number(MAJOR_VERSION), number(MINOR_VERSION), number(PATCH_LEVEL));
}

void check(nvjpegStatus_t status, const char* action) {
  if (status == NVJPEG_STATUS_SUCCESS) return;
  if (status == NVJPEG_STATUS_ALLOCATOR_FAILURE)
    fail(Code::kResourceExhausted, "nvJPEG has no memory to {}", action);
  fail(Code::kUnavailable, "nvJPEG could not {} (its status {})", action, static_cast<int>(status));
}

}  // namespace fuseline::gpu
