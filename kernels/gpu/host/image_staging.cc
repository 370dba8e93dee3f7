#include "kernels/gpu/host/image_staging.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace fuseline::gpu {
namespace {

constexpr size_t kAlignment = 16;

size_t record_bytes(const ResampleTable& table) {
  return (table.weights.size() + 2 * table.first.size()) * sizeof(int32_t);
}

// Beyond its own pixels, an image has room for its resized self; tables that need more are not worth sending.
size_t spare_bytes(const Resize& op) { return size_t{3} * op.width * op.height; }

// Lays out a batch's images, and then copies their pixels.
class ImageWriter {
 public:
  ImageWriter(const Resize& op, std::byte* base, size_t end) : op_(op), base_(base), end_(end) {}

  ImageEntry add(const ImageView& image) {
    if (image.values != nullptr) {
      return place(image, nullptr, {.width = op_.width, .plane = op_.width * op_.height}, image.bytes());
    }
    const Size* size = needs_no_resampling(op_, image) ? nullptr : size_of(image);
    if (size == nullptr) return place(image, nullptr, {.width = op_.width}, spare_bytes(op_));
    return place(image, size, size->entry, size_t{3} * size->entry.width * size->resampling.down.extent);
  }

  // Returns the end of what it wrote. One core copies a full batch more slowly than the GPU runs it.
  size_t finish() const {
    std::atomic<size_t> next = 0;
    const auto copy = [&] {
      for (size_t i = next++; i < copies_.size(); i = next++) {
        const auto& [image, to, size] = copies_[i];
        if (image.values != nullptr) {
          std::memcpy(to, image.values, image.bytes());
        } else if (size != nullptr) {
          copy_window(image, size->resampling, 0, size->resampling.down.extent, to);
        } else {
          resize_on_host(image, op_, to);
        }
      }
    };
    const size_t threads = std::min({end_ / kBytesAThread, kMostThreads, copies_.size()});
    std::vector<std::future<void>> helpers;
    // Where no thread can be had, a helper runs in `get`, and finds the work done.
    for (size_t i = 1; i < threads; ++i)
      helpers.push_back(std::async(std::launch::async | std::launch::deferred, copy));
    copy();
    for (std::future<void>& helper : helpers) helper.get();
    return end_;
  }

 private:
  static constexpr size_t kBytesAThread = size_t{3} << 20;  // Ten times the cost of starting one.
  static constexpr size_t kMostThreads = 6;

  // Images of one size share their tables.
  struct Size {
    Resampling resampling;
    ImageEntry entry;
  };
  struct Copy {
    ImageView image;
    uint8_t* to;
    const Size* size;  // Null if the GPU gets the result.
  };

  ImageEntry place(const ImageView& image, const Size* size, ImageEntry entry, size_t bytes) {
    entry.pixels = static_cast<int64_t>(end_);
    copies_.push_back({image, reinterpret_cast<uint8_t*>(base_ + end_), size});
    end_ = round_up(end_ + bytes, kAlignment);
    return entry;
  }

  // Null for a size that must be resized here.
  const Size* size_of(const ImageView& image) {
    const auto [known, is_new] = sizes_.try_emplace({image.width, image.height});
    std::optional<Size>& size = known->second;
    if (is_new) size = write_tables(Resampling(op_, {.width = image.width, .height = image.height}));
    return size ? &*size : nullptr;
  }

  std::optional<Size> write_tables(Resampling resampling) {
    const auto& [across, down, down_first] = resampling;
    if (down_first || record_bytes(across) + record_bytes(down) > spare_bytes(op_)) return std::nullopt;
    const ImageEntry entry = {.width = across.extent,
                              .horizontal = write_table(across, base_, end_),
                              .vertical = write_table(down, base_, end_)};
    return Size{std::move(resampling), entry};
  }

  const Resize& op_;
  std::byte* base_;
  size_t end_;
  std::map<std::pair<int, int>, std::optional<Size>> sizes_;
  std::vector<Copy> copies_;
};

}  // namespace

AxisEntry write_table(const ResampleTable& table, std::byte* base, size_t& end) {
  const AxisEntry entry = {static_cast<int64_t>(end), table.taps};
  auto* record = reinterpret_cast<int32_t*>(base + end);
  for (size_t i = 0; i < table.first.size(); ++i) {
    *record++ = table.first[i];
    *record++ = table.count[i];
    record = std::copy_n(&table.weights[i * table.taps], table.taps, record);
  }
  end += record_bytes(table);
  return entry;
}

size_t most_staged_image_bytes(const Resize& op, int images, int64_t image_bytes) {
  return image_bytes + images * (spare_bytes(op) + kAlignment);
}

size_t stage_images(const Resize& op, std::span<const Sequence> sequences, ImageEntry* entries,
                    std::byte* base, size_t start) {
  ImageWriter images(op, base, start);
  for (const Sequence& sequence : sequences) *entries++ = images.add(sequence.image);
  return images.finish();
}

}  // namespace fuseline::gpu
