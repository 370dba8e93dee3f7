// The length of a JSON header, the header, and the tensors' bytes.
#include <algorithm>
#include <utility>

#include "base/status.h"
#include "models/config.h"
#include "models/weight_files/weight_file.h"

namespace fuseline {
namespace {

constexpr int kLengthBytes = 8;
constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.
constexpr int64_t kLargestOffset = int64_t{1} << 52;

std::string_view header_of(const WeightFile& file) {
  const size_t size = file.bytes().size();
  if (size < kLengthBytes) file.damaged(text("it has only {} bytes", size));
  ByteReader reader(file, file.bytes(), "its header");
  const uint64_t length = reader.number(kLengthBytes);
  if (length > std::min<uint64_t>(kLongestHeader, reader.rest().size()))
    file.damaged(text("it has {} bytes, but declares a header of {}", size, length));
  return reader.take(length);
}

}  // namespace

std::vector<StoredTensor> read_safetensors(const WeightFile& file) {
  const std::string_view header = header_of(file);
  const std::string_view data = file.bytes().substr(kLengthBytes + header.size());

  std::vector<StoredTensor> tensors;
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const auto& [name, fields] : Config::parse(header, "the header of " + file.name()).members()) {
    if (name == "__metadata__") continue;
    StoredTensor& tensor = tensors.emplace_back(name, fields["dtype"].string());
    for (const Config& size : fields["shape"].items())
      tensor.shape.push_back(size.integer(0, kLargestOffset));

    const std::vector<Config> offsets = fields["data_offsets"].items();
    if (offsets.size() != 2) fields["data_offsets"].invalid("two numbers");
    const int64_t begin = offsets[0].integer(0, kLargestOffset);
    const int64_t end = offsets[1].integer(begin, kLargestOffset);
    if (end > std::ssize(data))
      file.damaged(text("it ends {} bytes before the end of tensor {}", end - std::ssize(data), name));
    const std::optional<DType> type = float_type(tensor.type);
    if (type &&
        count_of(tensor.shape) * static_cast<double>(size_of(*type)) != static_cast<double>(end - begin)) {
      file.damaged(text("tensor {} is {} {}, but has {} bytes", name, tensor.type, shape_text(tensor.shape),
                        end - begin));
    }
    ranges.emplace_back(begin, end);
    tensor.data = file.share(data.substr(begin));
  }

  // The format has no checksum, but its tensors must tile the data, which shows bytes that were put in.
  std::ranges::sort(ranges);
  ranges.emplace_back(data.size(), data.size());
  int64_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin != covered) file.damaged(text("its tensors overlap or leave a gap at data byte {}", covered));
    covered = end;
  }
  return tensors;
}

}  // namespace fuseline
