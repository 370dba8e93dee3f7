#include "models/weight_files/weight_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <system_error>

#include "base/status.h"

namespace fuseline {

static_assert(std::endian::native == std::endian::little, "weights are little-endian, and are used in place");

WeightFile::WeightFile(const std::filesystem::path& path) : name_(path.string()) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat status{};
  const bool opened = descriptor >= 0 && fstat(descriptor, &status) == 0;
  const auto size = static_cast<size_t>(status.st_size);
  void* data = opened && size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : MAP_FAILED;
  const int error = S_ISDIR(status.st_mode) ? EISDIR : errno;
  if (descriptor >= 0) close(descriptor);

  if (opened && size == 0) return;
  if (data == MAP_FAILED) {
    fail(error == EACCES ? Code::kPermissionDenied : Code::kNotFound, "cannot read {}: {}", name_,
         std::generic_category().message(error));
  }
  mapping_ = {data, [size](void* start) { munmap(start, size); }};
  bytes_ = {static_cast<const char*>(data), size};
  if (bytes_.starts_with("version "))
    fail(Code::kDataLoss, "{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder",
         name_);
}

void WeightFile::release_pages(std::string_view part) const {
  const size_t offset = part.data() - bytes_.data();
  const size_t into_page = offset % sysconf(_SC_PAGESIZE);
  madvise(static_cast<char*>(mapping_.get()) + offset - into_page, part.size() + into_page, MADV_DONTNEED);
}

void WeightFile::damaged(std::string_view cause) const {
  fail(Code::kDataLoss, "{} is damaged: {}; delete it and download or copy it again", name_, cause);
}

std::string_view ByteReader::take(uint64_t count) {
  if (count > rest_.size()) file_.damaged(text("{} is cut short", what_));
  const std::string_view part = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return part;
}

uint64_t ByteReader::number(int bytes) {
  uint64_t value = 0;
  std::ranges::copy(take(bytes), reinterpret_cast<char*>(&value));
  return value;
}

std::string_view ByteReader::line() {
  const std::string_view content = take(rest_.find('\n'));
  take(1);
  return content;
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

double count_of(const std::vector<int64_t>& shape) {
  double count = 1;
  for (const int64_t size : shape) count *= static_cast<double>(size);
  return count;
}

std::string name_text(std::string_view name) {
  std::string shown(name.substr(0, 256));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return shown;
}

}  // namespace fuseline
