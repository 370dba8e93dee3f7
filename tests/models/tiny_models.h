// Model folders small enough for the reference back end, with every parameter random.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/status.h"

namespace fuseline::tiny {

inline constexpr int kHidden = 16;
inline constexpr int kPositions = 24;
inline constexpr int kImageSide = 16;
inline constexpr int kImageRows = 5;  // The class token and four patches.
inline constexpr int kLabels = 3;
// The ids of the vocabulary, which continues with "query" and ":".
inline constexpr int32_t kCls = 2, kSep = 3, kA = 5, kBlue = 6, kDoor = 7, kCat = 8, kRiver = 9;
inline constexpr int kVocabulary = 12;

struct StoredTensor {
  std::vector<int64_t> shape;
  std::vector<float> values;
};
using Tensors = std::map<std::string, StoredTensor>;
using Fields = std::map<std::string, std::string>;  // Keys, and their values as JSON.

// Removed with its contents.
class Folder {
 public:
  Folder();
  ~Folder();

  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  void write(const std::string& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

std::string json(const Fields& fields);
std::string safetensors(const Tensors& tensors, DType type = DType::kF32);
std::string safetensors(std::string_view header, std::string_view data);

// Under the names that transformers saves, without a prefix, and the same on every call. Both have a head.
Tensors bert_tensors();
Tensors vit_tensors();
void add_linear(Tensors& tensors, const std::string& module, int outputs, int inputs);
Tensors renamed(const Tensors& tensors, std::string_view from, std::string_view to);

// `changes` are added to config.json, or replace what it has.
void write_bert(const Folder& folder, Fields changes = {}, const Tensors& tensors = bert_tensors());
void write_vit(const Folder& folder, Fields changes = {}, const Tensors& tensors = vit_tensors());
// A T5ForConditionalGeneration with BERT's vocabulary. It starts from id 0, and ends with kSep.
Tensors t5_tensors();
void write_t5(const Folder& folder, Fields changes = {}, const Tensors& tensors = t5_tensors());
// An AutoencoderKL of two levels: a latent has kLatentChannels, and stands for 2 by 2 pixels.
inline constexpr int kLatentChannels = 4;
Tensors autoencoder_tensors();
void write_autoencoder(const Folder& folder, Fields changes = {},
                       const Tensors& tensors = autoencoder_tensors());
// modules.json for a Transformer and these classes, whose folders are "1_Pooling" and so on.
void write_modules(const Folder& folder, const std::vector<std::string>& classes, const Fields& pooling = {});

// "invalid_argument: input 3 has...", or "ok".
std::string describe(const Status& status);
std::string outcome(const std::function<void()>& action);

}  // namespace fuseline::tiny
