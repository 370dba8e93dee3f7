// The safetensors files of a folder, mapped into memory and never copied.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "models/weights.h"

namespace fuseline {

class Checkpoint final : public Weights {
 public:
  // From a name as some version of transformers stored it to the one that the family asks for.
  using Rename = std::function<std::string(std::string)>;

  // Reads the headers of model.safetensors, or else of the shards in model.safetensors.index.json. A norm's
  // `gamma` and `beta` become `weight` and `bias`. Throws kNotFound, kUnsupported or kDataLoss, naming the
  // file.
  explicit Checkpoint(const std::filesystem::path& folder, const Rename& rename = nullptr);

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
    std::string file;
    std::string stored_name;
    std::string type;  // "F32", "I64"...
    std::vector<int64_t> shape;
    std::shared_ptr<const void> data;  // Shares ownership of the mapping.
    bool read = false;
  };

  void add_file(const std::filesystem::path& file, const Rename& rename);

  std::filesystem::path folder_;
  std::map<std::string, Entry> entries_;
  std::map<DType, int64_t> numbers_read_;
};

}  // namespace fuseline
