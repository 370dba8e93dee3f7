// nvJPEG, loaded at run time so that the program starts without it.
#pragma once

// Before nvjpeg.h, which may come with another toolkit's runtime headers.
#include <cuda_runtime_api.h>
#include <library_types.h>

// The build finds it only for the sources that it lists as nvJPEG's.
#include <nvjpeg.h>

#include <string>

namespace fuseline::gpu {

struct Nvjpeg {
  // Loads it once, and for good. Throws kUnavailable.
  static const Nvjpeg& get();

  std::string version() const;

  decltype(&nvjpegGetProperty) get_property;
  decltype(&nvjpegCreateEx) create;
  decltype(&nvjpegDestroy) destroy;
  decltype(&nvjpegGetHardwareDecoderInfo) count_engines;
  decltype(&nvjpegGetImageInfo) inspect;
  decltype(&nvjpegJpegStateCreate) create_state;
  decltype(&nvjpegJpegStateDestroy) destroy_state;
  decltype(&nvjpegDecodeBatchedPreAllocate) reserve;
  decltype(&nvjpegDecodeBatchedInitialize) begin_batch;
  decltype(&nvjpegDecodeBatched) decode_batch;
};

// Throws kResourceExhausted or kUnavailable, naming `action`, unless `status` is success.
void check(nvjpegStatus_t status, const char* action);

}  // namespace fuseline::gpu
