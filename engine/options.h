// How an engine and its models are set up. The comments name the flags that messages refer to.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "engine/info.h"
#include "kernels/include/devices.h"
#include "preprocess/image.h"
#include "scheduler/scheduler.h"

namespace fuseline {

// Who decodes large JPEGs: nvJPEG where it can be had, libjpeg, or nvJPEG or else no engine.
enum class JpegDecoder : uint8_t { kAuto, kCpu, kNvjpeg };

struct EngineOptions {
  std::string device = "auto";  // --device; see `choose_devices`.
  int threads = 0;              // --threads: for a CPU device, and for preprocessing. 0 for `usable_cpus`.
  bool deterministic = true;    // --deterministic: an input gives the same bits in any batch.
  CudaKernels cuda_kernels = CudaKernels::kAuto;   // --cuda-kernels
  std::shared_ptr<const tuning::Chooser> chooser;  // From --tuning; null for the built-in entries.
  ImageLimits images;
  JpegDecoder jpeg_decoder = JpegDecoder::kAuto;  // --jpeg-decoder
  std::filesystem::path plan_cache;               // --plan-cache: a folder for 8-bit plans; empty for none.
  // --batch-timeout: a device whose batch takes longer has failed. 0 for `default_batch_timeout`.
  Duration batch_timeout{};
  EngineObserver* observer = nullptr;  // Optional; must outlive the engine.
  // Lets a test wrap or replace the back ends.
  std::function<std::unique_ptr<Backend>(const Device&, const BackendOptions&)> open = open_backend;

  BackendOptions backend() const {
    return {
        .threads = threads, .deterministic = deterministic, .cuda_kernels = cuda_kernels, .chooser = chooser};
  }
};

// A model on disk, as `parse_model_spec` and `fetch_model` give it.
struct ModelSource {
  std::string name;
  std::filesystem::path folder;
  std::string id;      // Optional.
  std::string commit;  // Optional.
};

// For --precision int8 and fp8.
struct QuantizeOptions {
  double min_cosine = 0.995;          // --min-cosine
  std::filesystem::path calibration;  // --calibration; empty for the built-in samples.
  std::filesystem::path plan;         // --plan; optional. It is written if it does not exist.
};

struct ModelOptions {
  std::string precision = "auto";  // --precision
  // --max-batch-tokens; 0 for what suits the device. An input longer than this runs in a batch of its own.
  int max_batch_tokens = 0;
  // --max-input-tokens; 0 for what the model's files say. At most the model's positions. An image model has a
  // fixed length, and takes no notice of it.
  int max_input_tokens = 0;
  int64_t max_input_chars = 10'000'000;  // --max-input-chars: in one text, before it is cut.
  int input_token_cap = 0;               // Unless 0, lowers the limit that the model's files give to this.
  int max_new_tokens = 0;        // --max-new-tokens; 0 for 256, or more if the model's files ask for it.
  int kv_cache_slots = 0;        // --kv-cache-slots; 0 for as many as suit the model's size.
  int max_vae_pixels = 1 << 20;  // --max-vae-pixels
  std::string pooling;           // --pooling; see `ReadOptions::pooling`.
  // For calls that ask for no prompt, at most one of these. With neither, the model's files say.
  std::optional<std::string> default_prompt;  // --default-prompt; empty for none.
  std::string default_prompt_name;            // --default-prompt-name
  QueueLimits queue;
  QuantizeOptions quantize;
};

// Hears from `Engine::load`, on its caller's thread, and can end a calibration with kCancelled.
struct LoadWatcher {
  std::function<void(std::string_view)> note = [](std::string_view) {};
  std::function<void(std::string_view)> warn = [](std::string_view) {};
  std::stop_token stop;
};

}  // namespace fuseline
