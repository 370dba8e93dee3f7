#include "kernels/batch_shape.h"

#include <algorithm>
#include <limits>
#include <string>
#include <utility>

#include "base/status.h"
#include "kernels/include/memory_plan.h"

namespace fuseline {

BatchRules::BatchRules(const Pass& pass, const Capacity& capacity)
    : capacity_(capacity), grids_(pass.grids()) {
  if (capacity.tokens < 1 || capacity.sequences < 1) {
    fail(Code::kInvalidArgument, "a batch must have room for a token and a sequence, not for {} and {}",
         capacity.tokens, capacity.sequences);
  }
  for (size_t kind = 0; kind < static_cast<size_t>(Rows::kFirstGrid) + grids_.size(); ++kind) {
    const int64_t rows = fuseline::most_rows(pass, capacity, static_cast<Rows>(kind));
    if (rows > std::numeric_limits<int>::max())
      fail(Code::kResourceExhausted, "a batch of {} pixels could grow to {}, which are too many",
           capacity.tokens, rows);
    most_rows_.push_back(static_cast<int>(rows));
  }
  for (const Step& step : pass.steps()) {
    note_cache_use(step);
    takes_pictures_ |= std::holds_alternative<Conv>(step.op);
    if (const auto* input = std::get_if<Input>(&step.op)) inputs_.push_back(*input);
    if (const auto* resize = std::get_if<Resize>(&step.op)) resize_ = *resize;
    if (const auto* embed = std::get_if<Embed>(&step.op)) {
      const int64_t longest =
          embed->positions ? embed->positions.rows - (embed->padding_id.value_or(-1) + 1) : capacity.tokens;
      tables_ = {embed->words.rows, longest, std::max<int64_t>(embed->types.rows, 1)};
      padding_id_ = embed->padding_id;
      takes_places_ = true;
    }
    if (const auto* linear = std::get_if<Linear>(&step.op); linear != nullptr && linear->rotary)
      takes_places_ = true;
  }
}

void BatchRules::check_ids(const Sequence& sequence, size_t index) const {
  if (!tables_) return;
  const auto length = static_cast<size_t>(sequence.length);
  if (sequence.ids.size() != length || (!sequence.type_ids.empty() && sequence.type_ids.size() != length)) {
    fail(Code::kInvalidArgument, "sequence {} has {} rows, but {} ids and {} type ids", index, length,
         sequence.ids.size(), sequence.type_ids.size());
  }
  if (sequence.length > tables_->positions) {
    fail(Code::kInvalidArgument, "sequence {} has {} tokens, but the model has {} positions", index, length,
         tables_->positions);
  }
  const auto require_below = [&](std::span<const int32_t> ids, int64_t limit, std::string_view what) {
    for (const int32_t id : ids) {
      if (id < 0 || id >= limit) {
        fail(Code::kInvalidArgument, "sequence {} has {} {}, outside 0 to {}", index, what, id, limit - 1);
      }
    }
  };
  require_below(sequence.ids, tables_->words, "token id");
  require_below(sequence.type_ids, tables_->types, "type id");
}

void BatchRules::measure_pictures(const Batch& batch, BatchShape& shape) const {
  BatchShape::Pictures& given = shape.pictures[Rows::kTokens];
  given.offsets = shape.offsets;
  for (const Sequence& sequence : batch.sequences) {
    const auto [width, height] = sequence.picture;
    if (width < 1 || sequence.picture.pixels() != sequence.length) {
      fail(Code::kInvalidArgument, "sequence {} has {} rows, but a picture of {}x{} pixels",
           given.sizes.size(), sequence.length, width, height);
    }
    given.sizes.push_back(sequence.picture);
  }
  for (int kind = static_cast<int>(Rows::kFirstGrid); const PixelGrid& grid : grids_) {
    BatchShape::Pictures& made = shape.pictures[static_cast<Rows>(kind++)];
    made.offsets.push_back(0);
    for (int s = 0; s < shape.sequences; ++s) {
      const PictureSize from = shape.picture(grid.from, s);
      const PictureSize size{static_cast<int>(grid.across(from.width)),
                             static_cast<int>(grid.down(from.height))};
      if (size.width < 1 || size.height < 1) {
        fail(Code::kInvalidArgument,
             "sequence {} is a picture of {}x{}, of which a convolution leaves no pixel", s,
             given.sizes[s].width, given.sizes[s].height);
      }
      made.sizes.push_back(size);
      made.offsets.push_back(made.offsets.back() + static_cast<int>(size.pixels()));
    }
  }
}

BatchShape BatchRules::check(const Batch& batch) const {
  BatchShape shape;
  shape.lengths.reserve(batch.sequences.size());
  shape.offsets.reserve(batch.sequences.size() + 1);
  shape.offsets.push_back(0);
  int64_t tokens = 0;
  for (size_t i = 0; i < batch.sequences.size(); ++i) {
    const Sequence& sequence = batch.sequences[i];
    if (sequence.length < 1) fail(Code::kInvalidArgument, "sequence {} is empty", i);
    if (sequence.prompt_rows < 0 || sequence.prompt_rows >= sequence.length) {
      fail(Code::kInvalidArgument, "sequence {} has {} rows, so its prompt cannot have {}", i,
           sequence.length, sequence.prompt_rows);
    }
    check_ids(sequence, i);
    if (resize_) {
      const ImageView& image = sequence.image;
      if ((image.pixels == nullptr && image.values == nullptr) || image.width < 1 || image.height < 1) {
        fail(Code::kInvalidArgument, "sequence {} has no image", i);
      }
      if (image.values != nullptr && (image.width != resize_->width || image.height != resize_->height)) {
        fail(Code::kInvalidArgument, "sequence {} has values for {}x{} pixels, but the pass takes {}x{}", i,
             image.width, image.height, resize_->width, resize_->height);
      }
      if (sequence.length != resize_->rows_an_image()) {
        fail(Code::kInvalidArgument, "sequence {} has {} rows, but an image makes {}", i, sequence.length,
             resize_->rows_an_image());
      }
      shape.image_bytes += image.bytes();
    }
    tokens += sequence.length;
    shape.longest = std::max(shape.longest, sequence.length);
    shape.lengths.push_back(sequence.length);
    shape.offsets.push_back(static_cast<int>(tokens));
  }
  if (batch.sequences.empty() || std::ssize(batch.sequences) > capacity_.sequences ||
      tokens > capacity_.tokens || shape.image_bytes > capacity_.image_bytes) {
    fail(Code::kInvalidArgument,
         "a batch has {} sequences, {} tokens and {} image bytes, but may have 1 to {}, {} and {}",
         batch.sequences.size(), tokens, shape.image_bytes, capacity_.sequences, capacity_.tokens,
         capacity_.image_bytes);
  }
  shape.tokens = static_cast<int>(tokens);
  shape.sequences = static_cast<int>(batch.sequences.size());
  if (uses_cache()) check_slots(batch, shape);
  if (takes_pictures_) measure_pictures(batch, shape);

  if (batch.inputs.size() != inputs_.size()) {
    fail(Code::kInvalidArgument, "the pass takes {} input matrices, not {}", inputs_.size(),
         batch.inputs.size());
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const int64_t size = int64_t{shape.rows(inputs_[i].rows)} * inputs_[i].columns;
    if (std::ssize(batch.inputs[i]) != size) {
      fail(Code::kInvalidArgument, "input matrix {} has {} numbers, not {}", i, batch.inputs[i].size(), size);
    }
  }
  return shape;
}

WorkModel::WorkModel(const Step& step, DType precision, bool stores_bytes) {
  const auto element = static_cast<double>(size_of(precision));
  const double columns = step.out.columns;
  Work& row = a_row(step.out.rows);
  row.bytes += (stores_bytes ? 1 : element) * columns;
  for (const Value& value : step.reads()) a_row(value.rows).bytes += element * value.columns;

  constexpr double kNormFlops = 8;  // An element: two sums, a square, the shift, the scale, gain and bias.
  if (const auto* linear = std::get_if<Linear>(&step.op)) {
    const double weights = (linear->gated ? 2 : 1) * columns * linear->in.columns;
    row.flops += 2 * weights;
    const double operand = linear->quantization ? 1 : element;
    row.bytes -= (element - operand) * linear->in.columns;
    weight_bytes_ = operand * weights;
  } else if (const auto* attention = std::get_if<Attention>(&step.op)) {
    flops_a_token_pair_ = 4 * columns;
    key_rows_ = attention->k.rows;
    one_query_ = attention->q.rows == Rows::kSequences;
    keys_before_ = attention->reach.value_or(std::numeric_limits<int>::max());
    keys_after_ = attention->causal ? 0 : keys_before_;
  } else if (std::holds_alternative<Embed>(step.op)) {
    row.bytes += 2 * element * columns;
    row.flops += (2 + kNormFlops) * columns;
  } else if (std::holds_alternative<Norm>(step.op)) {
    row.flops += kNormFlops * columns;
  } else if (const auto* pool = std::get_if<Pool>(&step.op)) {
    Work& read = a_row(pool->in.rows);
    if (pool->in.rows == Rows::kTokens &&
        (pool->pooling == Pooling::kFirst || pool->pooling == Pooling::kLast)) {
      row.bytes += std::exchange(read.bytes, 0);
    } else {
      read.flops += columns;
    }
  } else if (std::holds_alternative<Resize>(step.op)) {
    row.flops += 2 * columns;
    reads_images_ = true;
  } else if (const auto* conv = std::get_if<Conv>(&step.op)) {
    const auto weights = static_cast<double>(conv->weights.matrix.size());
    row.flops += 2 * weights;
    weight_bytes_ = element * weights;
  } else if (const auto* norm = std::get_if<GroupNorm>(&step.op)) {
    row.flops += kNormFlops * columns;
    row.bytes += element * norm->in.columns;  // The moments come first, and no cache holds a picture.
  } else if (const auto* cached = std::get_if<CachedAttention>(&step.op)) {
    (cached->k ? a_generated_key_ : a_source_key_) = {.flops = 4 * columns, .bytes = 2 * element * columns};
  } else if (std::holds_alternative<StoreSource>(step.op) || std::holds_alternative<EmbedChoice>(step.op)) {
    row.bytes *= 2;  // A copy.
  }
}

WorkModel WorkModel::widening(const Value& value, DType precision) {
  WorkModel model;
  model.a_row(value.rows).bytes = static_cast<double>((size_of(precision) + sizeof(float)) * value.columns);
  return model;
}

WorkModel WorkModel::quantizing(const Value& value, DType precision) {
  WorkModel model;
  model.a_row(value.rows).bytes = static_cast<double>((size_of(precision) + 1) * value.columns);
  return model;
}

Work WorkModel::operator()(const BatchShape& shape) const {
  int64_t pairs = 0;
  for (int i = 0; flops_a_token_pair_ > 0 && i < std::ssize(shape.lengths); ++i) {
    const int64_t length =
        key_rows_ == Rows::kTokens ? shape.lengths[i] : shape.picture(key_rows_, i).pixels();
    if (one_query_) {
      pairs += 1 + std::min(keys_after_, length - 1);
      continue;
    }
    pairs += length;
    for (const int64_t side : {keys_before_, keys_after_}) {
      const int64_t furthest = std::min(side, length - 1);  // Each distance d has length - d pairs.
      pairs += furthest * length - furthest * (furthest + 1) / 2;
    }
  }
  Work total{.flops = flops_a_token_pair_ * static_cast<double>(pairs),
             .bytes = weight_bytes_ + (reads_images_ ? static_cast<double>(shape.image_bytes) : 0)};
  const auto add = [&](const Work& each, int64_t count) {
    total.flops += each.flops * static_cast<double>(count);
    total.bytes += each.bytes * static_cast<double>(count);
  };
  for (const auto& [kind, each] : a_row_) add(each, shape.rows(kind));
  add(a_source_key_, shape.source_keys);
  add(a_generated_key_, shape.generated_keys);
  return total;
}

void require_precision(const DeviceInfo& device, DType precision) {
  if (std::ranges::find(device.precisions, precision) != device.precisions.end()) return;
  std::string choices;
  for (const DType type : device.precisions)
    choices += text("{}{}", choices.empty() ? "" : " or ", dtype_name(type));
  fail(Code::kUnsupported, "{} does not compute in {}; use --precision {}", device.id, dtype_name(precision),
       choices);
}

void require_byte_types(const DeviceInfo& device, const Pass& pass) {
  for (const Step& step : pass.steps()) {
    const auto* op = std::get_if<Linear>(&step.op);
    if (op == nullptr || !op->quantization) continue;
    const ByteType type = op->quantization->type;
    if (std::ranges::find(device.byte_types, type) != device.byte_types.end()) continue;
    fail(Code::kUnsupported, "{}: {} does not multiply in {}; use --precision {}", step.name, device.id,
         byte_type_name(type),
         device.byte_types.empty() ? dtype_name(device.precisions.front())
                                   : byte_type_name(device.byte_types.front()));
  }
}

}  // namespace fuseline
