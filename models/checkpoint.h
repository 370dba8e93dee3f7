// The weights in a folder, mapped into memory. Only a tensor that is stored with strides is ever copied.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "models/weight_files/weight_file.h"
#include "models/weights.h"

namespace fuseline {

// Who saved a folder. It decides the names of the files.
enum class Library : uint8_t { kTransformers, kDiffusers };

class Checkpoint final : public Weights {
 public:
  // From a name as some version of transformers stored it to the one that the family asks for.
  using Rename = std::function<std::string(std::string)>;

  // Opens model.safetensors, or else pytorch_model.bin, or their like of diffusers; each may be an index of
  // shards. A norm's `gamma` and `beta` become `weight` and `bias`. Throws kNotFound, kUnsupported or
  // kDataLoss, naming the file.
  explicit Checkpoint(const std::filesystem::path& folder, const Rename& rename = nullptr,
                      Library library = Library::kTransformers);

  // The tensor keeps its file mapped, and so may outlive the checkpoint.
  Tensor tensor(const std::string& name, const std::vector<int64_t>& shape) override;
  bool has(const std::string& name) const override { return entries_.contains(name); }

  // Throws kDataLoss if a floating-point tensor whose name starts with `prefix` was never asked for: the
  // weights then describe a larger model than the config does. Integer tensors are buffers, such as
  // `position_ids`.
  void require_all_read(std::string_view prefix) const;

  // The type that holds most of the numbers read so far.
  DType main_type() const;

 private:
  struct Entry {
    StoredTensor stored;
    std::string file;
  };

  void add(Entry entry, const Rename& rename);

  std::filesystem::path folder_;
  std::map<std::string, Entry> entries_;
  std::set<const void*> data_read_;  // Not names: a pickle lists a tied parameter under each of them.
  std::map<DType, int64_t> numbers_read_;
};

}  // namespace fuseline
