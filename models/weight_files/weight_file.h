// One file of weights, mapped into memory, and the tensors in it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace fuseline {

class WeightFile {
 public:
  // Throws kNotFound or kPermissionDenied, and kDataLoss for a Git LFS pointer.
  explicit WeightFile(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  std::string_view bytes() const { return bytes_; }

  // The start of a part of `bytes`. It keeps the file mapped.
  std::shared_ptr<const void> share(std::string_view part) const { return {mapping_, part.data()}; }
  // Takes a part's pages out of the process's resident set.
  void release_pages(std::string_view part) const;

  // Throws kDataLoss.
  [[noreturn]] void damaged(std::string_view cause) const;

 private:
  std::string name_;
  std::shared_ptr<void> mapping_;
  std::string_view bytes_;
};

// Reads a part of a file from its start on. Running past its end is damage.
class ByteReader {
 public:
  // `what` names the part in errors, and is static.
  ByteReader(const WeightFile& file, std::string_view part, const char* what)
      : file_(file), rest_(part), what_(what) {}

  const WeightFile& file() const { return file_; }
  std::string_view rest() const { return rest_; }

  std::string_view take(uint64_t count);
  uint64_t number(int bytes);  // Unsigned and little-endian; at most 8 bytes.
  std::string_view line();     // Without its "\n".

 private:
  const WeightFile& file_;
  std::string_view rest_;
  const char* what_;
};

// If its type is a `float_type`, every element lies in the file, and there are no more of them than the file
// has bytes.
struct StoredTensor {
  std::string name;
  std::string type;  // As safetensors spells it: "F32", "I64"...
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // In elements. Empty if it is dense and row-major.
  std::shared_ptr<const void> data;
};

// Both throw kDataLoss or kUnsupported, naming the file.
std::vector<StoredTensor> read_safetensors(const WeightFile& file);
// What torch.save writes for a dictionary of tensors, in its zip format or the older one.
std::vector<StoredTensor> read_torch_file(const WeightFile& file);

std::optional<DType> float_type(std::string_view name);
std::string shape_text(const std::vector<int64_t>& shape);
// In floating point, where a damaged shape cannot overflow into a size that fits.
double count_of(const std::vector<int64_t>& shape);
// A name from a file, as ASCII of bounded length.
std::string name_text(std::string_view name);

}  // namespace fuseline
