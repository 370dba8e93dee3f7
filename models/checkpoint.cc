#include "models/checkpoint.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <optional>
#include <set>
#include <system_error>
#include <utility>

#include "base/status.h"
#include "models/config.h"

namespace fuseline {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr size_t kLengthBytes = 8;                // A file starts with its header's length.
constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.
constexpr int64_t kLargestOffset = int64_t{1} << 52;

struct Mapping {
  std::shared_ptr<const void> owner;
  std::string_view bytes;
};

Mapping map_file(const fs::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat status{};
  const bool opened = descriptor >= 0 && fstat(descriptor, &status) == 0;
  const auto size = static_cast<size_t>(status.st_size);
  void* data = opened && size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : MAP_FAILED;
  const int error = S_ISDIR(status.st_mode) ? EISDIR : errno;
  if (descriptor >= 0) close(descriptor);

  if (opened && size == 0) return {};
  if (data == MAP_FAILED) {
    fail(error == EACCES ? Code::kPermissionDenied : Code::kNotFound, "cannot read {}: {}", file.string(),
         std::generic_category().message(error));
  }
  return {.owner = std::shared_ptr<void>(data, [size](void* start) { munmap(start, size); }),
          .bytes = {static_cast<const char*>(data), size}};
}

[[noreturn]] void damaged(const fs::path& file, const std::string& cause) {
  fail(Code::kDataLoss, "{} is damaged: {}; delete it and download or copy it again", file.string(), cause);
}

std::string_view header_of(const fs::path& file, std::string_view bytes) {
  if (bytes.starts_with("version ")) {
    fail(Code::kDataLoss, "{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder",
         file.string());
  }
  if (bytes.size() < kLengthBytes) damaged(file, text("it has only {} bytes", bytes.size()));
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  if (length > std::min<uint64_t>(kLongestHeader, bytes.size() - kLengthBytes)) {
    damaged(file, text("it has {} bytes, but declares a header of {}", bytes.size(), length));
  }
  return bytes.substr(kLengthBytes, length);
}

std::optional<DType> float_type(std::string_view name) {
  if (name == "F32") return DType::kF32;
  if (name == "F16") return DType::kF16;
  if (name == "BF16") return DType::kBF16;
  return std::nullopt;
}

std::string shape_text(const std::vector<int64_t>& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += text("{}{}", sizes.empty() ? "" : ", ", size);
  return text("[{}]", sizes);
}

// In floating point, where a damaged shape cannot overflow into a size that fits.
double count_of(const std::vector<int64_t>& shape) {
  double count = 1;
  for (const int64_t size : shape) count *= static_cast<double>(size);
  return count;
}

std::string with_modern_suffix(std::string name) {
  if (name.ends_with("LayerNorm.gamma")) name.replace(name.rfind('.'), std::string::npos, ".weight");
  if (name.ends_with("LayerNorm.beta")) name.replace(name.rfind('.'), std::string::npos, ".bias");
  return name;
}

std::set<fs::path> weight_files(const fs::path& folder) {
  std::error_code ignored;
  const fs::path single = folder / "model.safetensors";
  if (fs::exists(fs::symlink_status(single, ignored))) return {single};

  if (const Config index = Config::read_optional(folder / "model.safetensors.index.json")) {
    std::set<fs::path> shards;
    for (const auto& [name, shard] : index["weight_map"].members()) shards.insert(path_inside(folder, shard));
    if (shards.empty()) index["weight_map"].invalid("an object from tensor names to files");
    return shards;
  }
  if (fs::exists(folder / "pytorch_model.bin", ignored)) {
    fail(
        Code::kUnsupported,
        "{} has pytorch_model.bin, but Fuseline reads only safetensors; load the model with transformers and "
        "call save_pretrained",
        folder.string());
  }
  fail(Code::kNotFound, "{} has neither model.safetensors nor model.safetensors.index.json", folder.string());
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& folder, const Rename& rename) : folder_(folder) {
  for (const fs::path& file : weight_files(folder)) add_file(file, rename);
}

void Checkpoint::add_file(const fs::path& file, const Rename& rename) {
  const Mapping mapping = map_file(file);
  const std::string_view header = header_of(file, mapping.bytes);
  const std::string_view data = mapping.bytes.substr(kLengthBytes + header.size());

  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const auto& [stored_name, fields] :
       Config::parse(header, "the header of " + file.string()).members()) {
    if (stored_name == "__metadata__") continue;
    Entry entry{.file = file.string(), .stored_name = stored_name, .type = fields["dtype"].string()};
    for (const Config& size : fields["shape"].items()) entry.shape.push_back(size.integer(0, kLargestOffset));

    const std::vector<Config> offsets = fields["data_offsets"].items();
    if (offsets.size() != 2) fields["data_offsets"].invalid("two numbers");
    const int64_t begin = offsets[0].integer(0, kLargestOffset);
    const int64_t end = offsets[1].integer(begin, kLargestOffset);
    if (end > std::ssize(data)) {
      damaged(file,
              text("it ends {} bytes before the end of tensor {}", end - std::ssize(data), stored_name));
    }
    const std::optional<DType> type = float_type(entry.type);
    if (type &&
        count_of(entry.shape) * static_cast<double>(size_of(*type)) != static_cast<double>(end - begin)) {
      damaged(file, text("tensor {} is {} {}, but has {} bytes", stored_name, entry.type,
                         shape_text(entry.shape), end - begin));
    }
    ranges.emplace_back(begin, end);
    entry.data = {mapping.owner, data.substr(begin).data()};

    const std::string name = with_modern_suffix(rename ? rename(stored_name) : stored_name);
    if (const auto other = entries_.find(name); other != entries_.end()) {
      fail(Code::kDataLoss, "{} in {} and {} in {} are the same tensor, which may be stored only once",
           other->second.stored_name, other->second.file, stored_name, entry.file);
    }
    entries_.emplace(name, std::move(entry));
  }

  // The format has no checksum, but its tensors must tile the data, which shows bytes that were put in.
  std::ranges::sort(ranges);
  ranges.emplace_back(data.size(), data.size());
  int64_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin != covered) damaged(file, text("its tensors overlap or leave a gap at data byte {}", covered));
    covered = end;
  }
}

Tensor Checkpoint::tensor(const std::string& name, const std::vector<int64_t>& shape) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    fail(Code::kDataLoss, "the weights in {} have no tensor {}, which its config.json calls for",
         folder_.string(), name);
  }
  Entry& entry = found->second;
  const std::optional<DType> type = float_type(entry.type);
  if (!type) {
    fail(Code::kUnsupported, "{}: tensor {} is {}, but Fuseline supports F32, F16 and BF16", entry.file,
         entry.stored_name, entry.type);
  }
  if (entry.shape != shape) {
    fail(Code::kDataLoss, "{}: tensor {} is {}, but config.json calls for {}", entry.file, entry.stored_name,
         shape_text(entry.shape), shape_text(shape));
  }
  entry.read = true;
  const auto count = static_cast<int64_t>(count_of(shape));
  numbers_read_[*type] += count;
  const int64_t rows = shape.size() > 1 ? shape.front() : 1;
  return {.type = *type,
          .rows = rows,
          .columns = count / rows,
          .data = entry.data.get(),
          .owner = entry.data,
          .file_backed = true};
}

void Checkpoint::require_all_read(std::string_view prefix) const {
  for (const auto& [name, entry] : entries_) {
    if (!entry.read && name.starts_with(prefix) && float_type(entry.type)) {
      fail(Code::kDataLoss, "{} has tensor {}, but the model in config.json has no place for it", entry.file,
           entry.stored_name);
    }
  }
}

DType Checkpoint::main_type() const {
  const auto most = std::ranges::max_element(numbers_read_, {}, [](const auto& pair) { return pair.second; });
  return most == numbers_read_.end() ? DType::kF32 : most->first;
}

}  // namespace fuseline
