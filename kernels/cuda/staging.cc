#include "kernels/cuda/staging.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace fuseline::gpu {
namespace {

constexpr size_t kAlignment = 16;
constexpr size_t kFirstTileCount = 2;

template <typename T, typename Byte>
auto* at(Byte* base, size_t offset) {
  return reinterpret_cast<std::conditional_t<std::is_const_v<Byte>, const T, T>*>(base + offset);
}

int write_tiles(std::span<const SequenceEntry> sequences, const Tiling& tiling, sm90::AttentionTile* tiles) {
  int count = 0;
  for (int index = 0; const SequenceEntry& sequence : sequences) {
    if (tiling.query_rows == Rows::kSequences) {
      tiles[count++] = {index++, 1, sequence.first_row, sequence.length};
      continue;
    }
    for (int query = 0; query < sequence.length; query += tiling.queries_a_tile) {
      tiles[count++] = {sequence.first_row + query, std::min(tiling.queries_a_tile, sequence.length - query),
                        sequence.first_row, sequence.length};
    }
  }
  std::sort(tiles, tiles + count, [](const sm90::AttentionTile& a, const sm90::AttentionTile& b) {
    return std::pair(a.keys, a.first_query) < std::pair(b.keys, b.first_query);
  });
  return count;
}

size_t record_bytes(const ResampleTable& table) {
  return (table.weights.size() + 2 * table.first.size()) * sizeof(int32_t);
}

AxisEntry write_table(const ResampleTable& table, std::byte* base, size_t& end) {
  const AxisEntry entry = {static_cast<int64_t>(end), table.taps};
  int32_t* record = at<int32_t>(base, end);
  for (size_t i = 0; i < table.first.size(); ++i) {
    *record++ = table.first[i];
    *record++ = table.count[i];
    record = std::copy_n(&table.weights[i * table.taps], table.taps, record);
  }
  end += record_bytes(table);
  return entry;
}

// Beyond its own pixels, an image has room for its resized self; tables that need more are not worth sending.
size_t spare_bytes(const Resize& op) { return size_t{3} * op.width * op.height; }

ImageEntry write_image(const Resize& op, const ImageView& image, std::byte* base, size_t& end) {
  ImageEntry entry = {.width = image.width};
  bool on_host = false;
  if (image.width != op.width || image.height != op.height) {
    const ResampleTable across = resample_table(image.width, op.width, op.filter);
    const ResampleTable down = resample_table(image.height, op.height, op.filter);
    on_host = resamples_vertically_first(image, op.height) ||
              record_bytes(across) + record_bytes(down) > spare_bytes(op);
    if (!on_host) {
      entry.horizontal = write_table(across, base, end);
      entry.vertical = write_table(down, base, end);
    }
  }
  entry.pixels = static_cast<int64_t>(end);
  if (on_host) {
    entry.width = op.width;
    resize_on_host(image, op.width, op.height, op.filter, at<uint8_t>(base, end));
  } else {
    std::memcpy(base + end, image.pixels, image.bytes());
  }
  end = round_up(end + (on_host ? spare_bytes(op) : image.bytes()), kAlignment);
  return entry;
}

}  // namespace

int token_bucket(int tokens, int capacity) {
  // 16, 32, then steps of 64, then eight steps to each doubling.
  const auto power = static_cast<int>(std::bit_floor(static_cast<unsigned>(tokens)));
  const int step = tokens <= 32 ? 16 : std::max(64, power / 8);
  return std::min(round_up(tokens, step), capacity);
}

BatchLayout::BatchLayout(const BatchRules& rules, const std::vector<Tiling>& tilings, int bucket)
    : rules_(rules), tilings_(tilings), tokens_(bucket) {
  const auto& resize = rules.resize();
  sequences_ = std::clamp(bucket / (resize ? resize->rows_an_image() : 1), 1, rules.capacity().sequences);
  size_t end = 0;
  const auto place = [&](size_t bytes) { return std::exchange(end, round_up(end + bytes, kAlignment)); };
  place((kFirstTileCount + tilings.size()) * sizeof(int32_t));
  for (const Tiling& tiling : tilings)
    tiles_at_.push_back(place(most_tiles(tiling) * sizeof(sm90::AttentionTile)));
  sequences_at_ = place(sequences_ * sizeof(SequenceEntry));
  tokens_at_ = place(rules.takes_ids() ? tokens_ * sizeof(TokenEntry) : 0);
  images_at_ = place(resize ? sequences_ * sizeof(ImageEntry) : 0);
  pixels_at_ = end;
}

int BatchLayout::most_tiles(const Tiling& tiling) const {
  return sequences_ + (tiling.query_rows == Rows::kTokens ? tokens_ / tiling.queries_a_tile : 0);
}

size_t BatchLayout::most_bytes() const {
  const auto& resize = rules_.resize();
  if (!resize) return pixels_at_;
  return pixels_at_ + rules_.capacity().image_bytes + sequences_ * (spare_bytes(*resize) + kAlignment);
}

size_t BatchLayout::write(const Batch& batch, const BatchShape& shape, std::byte* to) const {
  SequenceEntry* sequences = at<SequenceEntry>(to, sequences_at_);
  TokenEntry* tokens = at<TokenEntry>(to, tokens_at_);
  for (int index = 0, row = 0; const Sequence& sequence : batch.sequences) {
    sequences[index++] = {row, sequence.length, sequence.normalize ? 1 : 0};
    for (int i = 0; rules_.takes_ids() && i < sequence.length; ++i) {
      tokens[row + i] = {sequence.ids[i], i, sequence.type_ids.empty() ? 0 : sequence.type_ids[i]};
    }
    row += sequence.length;
  }

  int32_t* counts = at<int32_t>(to, 0);
  counts[0] = shape.tokens;
  counts[1] = shape.sequences;
  for (size_t i = 0; i < tilings_.size(); ++i) {
    counts[kFirstTileCount + i] = write_tiles({sequences, batch.sequences.size()}, tilings_[i],
                                              at<sm90::AttentionTile>(to, tiles_at_[i]));
  }

  size_t end = pixels_at_;
  if (const auto& resize = rules_.resize()) {
    ImageEntry* entry = at<ImageEntry>(to, images_at_);
    for (const Sequence& sequence : batch.sequences) *entry++ = write_image(*resize, sequence.image, to, end);
  }
  return end;
}

LiveCount BatchLayout::rows(const std::byte* base, Rows kind) const {
  return {at<int32_t>(base, 0) + (kind == Rows::kTokens ? 0 : 1), most_rows(kind)};
}

LiveCount BatchLayout::tile_count(const std::byte* base, size_t tiling) const {
  return {at<int32_t>(base, 0) + kFirstTileCount + tiling, most_tiles(tilings_[tiling])};
}

const sm90::AttentionTile* BatchLayout::tiles(const std::byte* base, size_t tiling) const {
  return at<sm90::AttentionTile>(base, tiles_at_[tiling]);
}

const SequenceEntry* BatchLayout::sequences(const std::byte* base) const {
  return at<SequenceEntry>(base, sequences_at_);
}

const TokenEntry* BatchLayout::tokens(const std::byte* base) const {
  return at<TokenEntry>(base, tokens_at_);
}

const ImageEntry* BatchLayout::images(const std::byte* base) const {
  return at<ImageEntry>(base, images_at_);
}

}  // namespace fuseline::gpu
