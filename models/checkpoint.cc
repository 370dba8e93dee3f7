#include "models/checkpoint.h"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "base/status.h"
#include "models/config.h"

namespace fuseline {
namespace {

namespace fs = std::filesystem;

struct WeightFormat {
  const char* file;
  std::vector<StoredTensor> (*read)(const WeightFile&);
};

// In the library's order of preference. diffusers takes an fp16 variant only when asked to.
std::vector<WeightFormat> weight_formats(Library library) {
  if (library == Library::kTransformers)
    return {{"model.safetensors", read_safetensors}, {"pytorch_model.bin", read_torch_file}};
  return {{"diffusion_pytorch_model.safetensors", read_safetensors},
          {"diffusion_pytorch_model.bin", read_torch_file},
          {"diffusion_pytorch_model.fp16.safetensors", read_safetensors},
          {"diffusion_pytorch_model.fp16.bin", read_torch_file}};
}

std::string with_modern_suffix(std::string name) {
  if (name.ends_with("LayerNorm.gamma")) name.replace(name.rfind('.'), std::string::npos, ".weight");
  if (name.ends_with("LayerNorm.beta")) name.replace(name.rfind('.'), std::string::npos, ".bias");
  return name;
}

// That file, or else the shards in its index; none if there is neither.
std::set<fs::path> weight_files(const fs::path& folder, const std::string& file) {
  std::error_code ignored;
  if (fs::exists(fs::symlink_status(folder / file, ignored))) return {folder / file};

  std::set<fs::path> shards;
  if (const Config index = Config::read_optional(folder / (file + ".index.json"))) {
    for (const auto& [name, shard] : index["weight_map"].members()) shards.insert(path_inside(folder, shard));
    if (shards.empty()) index["weight_map"].invalid("an object from tensor names to files");
  }
  return shards;
}

// Copies the elements to `out`, row-major, and returns their end.
char* gather(const char* in, std::span<const int64_t> shape, std::span<const int64_t> strides, size_t bytes,
             char* out) {
  if (shape.empty()) return std::copy_n(in, bytes, out);
  for (int64_t i = 0; i < shape[0]; ++i)
    out = gather(in + i * strides[0] * bytes, shape.subspan(1), strides.subspan(1), bytes, out);
  return out;
}

bool are_one_tensor(const StoredTensor& a, const StoredTensor& b) {
  return a.data == b.data && a.type == b.type && a.shape == b.shape && a.strides == b.strides;
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& folder, const Rename& rename, Library library) : folder_(folder) {
  const std::vector<WeightFormat> formats = weight_formats(library);
  for (const WeightFormat& format : formats) {
    const std::set<fs::path> paths = weight_files(folder, format.file);
    for (const fs::path& path : paths) {
      for (StoredTensor& tensor : format.read(WeightFile(path)))
        add({std::move(tensor), path.string()}, rename);
    }
    if (!paths.empty()) return;
  }
  fail(Code::kNotFound, "{} has neither {} nor {}, nor an index of their shards", folder.string(),
       formats[0].file, formats[1].file);
}

void Checkpoint::add(Entry entry, const Rename& rename) {
  const std::string name = with_modern_suffix(rename ? rename(entry.stored.name) : entry.stored.name);
  const auto other = entries_.find(name);
  if (other == entries_.end()) {
    entries_.emplace(name, std::move(entry));
  } else if (!are_one_tensor(other->second.stored, entry.stored)) {
    fail(Code::kDataLoss, "{} in {} and {} in {} are the same tensor, which may be stored only once",
         other->second.stored.name, other->second.file, entry.stored.name, entry.file);
  }
}

Tensor Checkpoint::tensor(const std::string& name, const std::vector<int64_t>& shape) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    fail(Code::kDataLoss, "the weights in {} have no tensor {}, which its config.json calls for",
         folder_.string(), name);
  }
  const auto& [stored, file] = found->second;
  const std::optional<DType> type = float_type(stored.type);
  if (!type) {
    fail(Code::kUnsupported, "{}: tensor {} is {}, but Fuseline supports F32, F16 and BF16", file,
         stored.name, stored.type);
  }
  if (stored.shape != shape) {
    fail(Code::kDataLoss, "{}: tensor {} is {}, but config.json calls for {}", file, stored.name,
         shape_text(stored.shape), shape_text(shape));
  }
  data_read_.insert(stored.data.get());

  const auto count = static_cast<int64_t>(count_of(shape));
  numbers_read_[*type] += count;
  const int64_t rows = shape.size() > 1 ? shape.front() : 1;
  Tensor tensor = {.type = *type,
                   .rows = rows,
                   .columns = count / rows,
                   .data = stored.data.get(),
                   .owner = stored.data,
                   .file_backed = stored.strides.empty()};
  if (!tensor.file_backed) {
    const auto dense = std::make_shared<std::vector<char>>(tensor.bytes());
    gather(static_cast<const char*>(tensor.data), shape, stored.strides, size_of(*type), dense->data());
    tensor.data = dense->data();
    tensor.owner = dense;
  }
  return tensor;
}

void Checkpoint::require_all_read(std::string_view prefix) const {
  for (const auto& [name, entry] : entries_) {
    if (!data_read_.contains(entry.stored.data.get()) && name.starts_with(prefix) &&
        float_type(entry.stored.type)) {
      fail(Code::kDataLoss, "{} has tensor {}, but the model in config.json has no place for it", entry.file,
           entry.stored.name);
    }
  }
}

DType Checkpoint::main_type() const {
  const auto most = std::ranges::max_element(numbers_read_, {}, [](const auto& pair) { return pair.second; });
  return most == numbers_read_.end() ? DType::kF32 : most->first;
}

}  // namespace fuseline
