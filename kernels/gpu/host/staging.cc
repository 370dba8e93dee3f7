#include "kernels/gpu/host/staging.h"

#include <algorithm>
#include <utility>

#include "kernels/gpu/host/image_staging.h"

namespace fuseline::gpu {
namespace {

constexpr size_t kPartAlignment = 16;

template <typename T, typename Byte>
auto* at(Byte* base, size_t offset) {
  return reinterpret_cast<std::conditional_t<std::is_const_v<Byte>, const T, T>*>(base + offset);
}

void write_tokens(const Sequence& sequence, const BatchRules& rules, TokenEntry* tokens) {
  const int32_t padding = rules.padding_id().value_or(-1);
  const bool has_ids = rules.takes_ids();
  for (int place = 0, position = padding; place < sequence.length; ++place) {
    const int32_t id = has_ids ? sequence.ids[place] : 0;
    tokens[place] = {.id = id,
                     .position = id == padding ? padding : ++position,
                     .type = has_ids && !sequence.type_ids.empty() ? sequence.type_ids[place] : 0,
                     .place = place};
  }
}

void write_seats(const Sequence& sequence, const KvCache& cache, bool is_step, SeatEntry* seats) {
  if (is_step) {
    *seats = {sequence.slot, sequence.place, sequence.ids.empty() ? -1 : sequence.ids[0],
              cache.source_length(sequence.slot)};
  } else {
    for (int place = 0; place < sequence.length; ++place) seats[place] = {sequence.slot, place};
  }
}

int write_tiles(const BatchShape& shape, const Tiling& tiling, AttentionTile* tiles) {
  int count = 0;
  for (int index = 0; index < shape.sequences; ++index) {
    const int first = shape.first_row(tiling.key_rows, index);
    const int length = shape.length(tiling.key_rows, index);
    const bool one_query = tiling.query_rows == Rows::kSequences;
    const int all_queries = one_query ? 1 : length;
    for (int query = 0; query < all_queries; query += tiling.queries_a_tile) {
      const int queries = std::min(tiling.queries_a_tile, all_queries - query);
      const int key = std::max(0, query - tiling.window.before);
      const int end = std::min(length, query + queries + tiling.window.after);
      tiles[count++] = {one_query ? index : first + query, queries, first + key, end - key};
    }
  }
  std::sort(tiles, tiles + count, [](const AttentionTile& a, const AttentionTile& b) {
    return std::pair(a.keys, a.first_query) < std::pair(b.keys, b.first_query);
  });
  return count;
}

}  // namespace

BatchLayout::BatchLayout(const BatchRules& rules, const std::vector<Tiling>& tilings, int bucket)
    : rules_(rules), tilings_(tilings), tokens_(bucket) {
  const auto& resize = rules.resize();
  sequences_ = std::clamp(bucket / (resize ? resize->rows_an_image() : 1), 1, rules.capacity().sequences);
  size_t end = 0;
  const auto place = [&](size_t bytes) { return std::exchange(end, round_up(end + bytes, kPartAlignment)); };
  place((rules.kinds_of_rows() + tilings.size()) * sizeof(int32_t));
  for (const Tiling& tiling : tilings) tiles_at_.push_back(place(most_tiles(tiling) * sizeof(AttentionTile)));
  claims_at_ = place(sizeof(uint32_t));
  sequences_at_ = place(sequences_ * sizeof(SequenceEntry));
  tokens_at_ = place(rules.takes_places() ? tokens_ * sizeof(TokenEntry) : 0);
  seats_at_ = place(rules.uses_cache() ? tokens_ * sizeof(SeatEntry) : 0);
  images_at_ = place(resize ? sequences_ * sizeof(ImageEntry) : 0);
  pixels_at_ = end;
}

int BatchLayout::most_rows(Rows kind) const {
  return kind == Rows::kTokens ? tokens_ : kind == Rows::kSequences ? sequences_ : rules_.most_rows(kind);
}

int BatchLayout::most_tiles(const Tiling& tiling) const {
  return sequences_ +
         (tiling.query_rows != Rows::kSequences ? most_rows(tiling.query_rows) / tiling.queries_a_tile : 0);
}

size_t BatchLayout::most_bytes() const {
  const auto& resize = rules_.resize();
  if (!resize) return pixels_at_;
  return pixels_at_ + most_staged_image_bytes(*resize, sequences_, rules_.capacity().image_bytes);
}

size_t BatchLayout::write(const Batch& batch, const BatchShape& shape, std::byte* to) const {
  SequenceEntry* sequences = at<SequenceEntry>(to, sequences_at_);
  TokenEntry* tokens = at<TokenEntry>(to, tokens_at_);
  for (int index = 0, row = 0; const Sequence& sequence : batch.sequences) {
    sequences[index++] = {row, sequence.length, sequence.normalize ? 1 : 0, sequence.prompt_rows};
    if (rules_.takes_places()) write_tokens(sequence, rules_, tokens + row);
    if (rules_.uses_cache())
      write_seats(sequence, *rules_.capacity().cache, rules_.is_step(), at<SeatEntry>(to, seats_at_) + row);
    row += sequence.length;
  }

  int32_t* counts = at<int32_t>(to, 0);
  for (int kind = 0; kind < rules_.kinds_of_rows(); ++kind)
    counts[kind] = shape.rows(static_cast<Rows>(kind));
  for (size_t i = 0; i < tilings_.size(); ++i) {
    counts[rules_.kinds_of_rows() + i] = write_tiles(shape, tilings_[i], at<AttentionTile>(to, tiles_at_[i]));
  }
  *claims(to) = 0;

  const auto& resize = rules_.resize();
  if (!resize) return pixels_at_;
  return stage_images(*resize, batch.sequences, at<ImageEntry>(to, images_at_), to, pixels_at_);
}

LiveCount BatchLayout::rows(const std::byte* base, Rows kind) const {
  return {at<int32_t>(base, 0) + static_cast<int>(kind), most_rows(kind)};
}

LiveCount BatchLayout::tile_count(const std::byte* base, size_t tiling) const {
  return {at<int32_t>(base, 0) + rules_.kinds_of_rows() + tiling, most_tiles(tilings_[tiling])};
}

const AttentionTile* BatchLayout::tiles(const std::byte* base, size_t tiling) const {
  return at<AttentionTile>(base, tiles_at_[tiling]);
}

uint32_t* BatchLayout::claims(std::byte* base) const { return at<uint32_t>(base, claims_at_); }

const SequenceEntry* BatchLayout::sequences(const std::byte* base) const {
  return at<SequenceEntry>(base, sequences_at_);
}

const TokenEntry* BatchLayout::tokens(const std::byte* base) const {
  return at<TokenEntry>(base, tokens_at_);
}

const SeatEntry* BatchLayout::seats(const std::byte* base) const { return at<SeatEntry>(base, seats_at_); }

const ImageEntry* BatchLayout::images(const std::byte* base) const {
  return at<ImageEntry>(base, images_at_);
}

}  // namespace fuseline::gpu
