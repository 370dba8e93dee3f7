// What the engine says of its models and devices, as plain structs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/status.h"
#include "kernels/include/batch.h"
#include "kernels/include/quantization.h"
#include "models/labels.h"
#include "models/task.h"
#include "quantize/summary.h"

namespace fuseline {

struct ModelInfo {
  int index = 0;  // Its place in `Engine::models`.
  std::string name;
  std::string id;            // Its hub id; empty for a folder.
  std::string commit;        // Empty for a folder.
  std::string architecture;  // `model_type` of config.json, such as "bert".
  std::vector<Task> tasks;   // The main one first.
  bool takes_text = false;   // Texts, pairs and token ids.
  bool takes_images = false;
  DType precision = DType::kF32;  // Of all that is not in `byte_type`.
  int width = 0;                  // Of a whole vector, or the number of labels.
  int max_input_tokens = 0;       // Of a text, special tokens included. Without text, `image_tokens`.
  int max_batch_tokens = 0;
  int64_t max_queued_inputs = 0;

  std::string pooling;  // An embedder's, as sentence-transformers names it: "mean", "cls", "lasttoken"...
  bool normalizes = false;
  bool sparse = false;  // Its vectors are mostly zeros.
  int dimensions = 0;   // What a vector is cut to unless the call says. Usually `width`.
  int token_width = 0;  // Of a token's vector; 0 if the model gives none.
  std::map<std::string, std::string, std::less<>> prompts;  // Name to text.
  std::string default_prompt_name;                          // Empty if there is none, or it has no name.
  std::string default_prompt;                               // Its text.

  std::vector<std::string> labels;
  Scoring scoring = Scoring::kRaw;

  int image_width = 0;  // What images are resized to.
  int image_height = 0;
  int image_tokens = 0;  // What every image makes.

  int max_new_tokens = 0;      // For a model that generates.
  int default_new_tokens = 0;  // For a call that gives no number.
  int kv_cache_slots = 0;      // Of each executor.

  int latent_channels = 0;  // For an autoencoder, whose tokens are the places of its latents.
  int latent_stride = 0;    // The pixels that one covers along a side.
  int max_image_pixels = 0;
  float scaling_factor = 0;
  float shift_factor = 0;

  std::optional<ByteType> byte_type;  // For a model in 8 bits, which also has:
  std::string plan_id;                // `Plan::checksum`
  std::vector<PassSummary> plan;      // One a modality.

  // As --precision spells it.
  std::string_view precision_name() const {
    return byte_type ? byte_type_name(*byte_type) : dtype_name(precision);
  }
  bool serves(Task task) const { return std::ranges::find(tasks, task) != tasks.end(); }
};

// One for each executor; `--device cuda:0,0` has two with the same id.
struct DeviceStats {
  std::string id;    // "cpu", "cuda:0"
  std::string name;  // The hardware.
  int64_t memory_bytes = 0;
  double busy_seconds = 0;  // The device time of all batches so far.
};

// For each token that a batch generated, the seconds since its call arrived, or since the token before it.
struct TokenTimes {
  std::vector<double> first;
  std::vector<double> later;
};

struct BatchReport {
  const ModelInfo* model = nullptr;
  int device = 0;  // Its place in `Engine::devices`.
  int sequences = 0;
  int tokens = 0;
  double device_seconds = 0;
  std::span<const KernelTime> kernels;    // One a launch for a sampled batch, and otherwise empty.
  const TokenTimes* generated = nullptr;  // For a step of generation.
};

// Called on the executors' threads, so at the same time if there are several. Keep it quick.
class EngineObserver {
 public:
  virtual ~EngineObserver() = default;

  // After each batch that served calls, before those calls end.
  virtual void on_batch(const BatchReport& report) noexcept = 0;
  // Once, when a device fails. The engine then fails every call with `status`; only a restart cures it.
  virtual void on_device_failure(const Status& status) noexcept = 0;
};

}  // namespace fuseline
