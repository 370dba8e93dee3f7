// What every back end needs to know of a batch: that it is valid, its sizes, and the work it makes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "kernels/include/backend.h"

namespace fuseline {

struct BatchShape {
  int tokens = 0;
  int sequences = 0;
  int longest = 0;
  int64_t image_bytes = 0;
  std::vector<int> lengths;
  std::vector<int> offsets;  // Each sequence's first token, then their total.

  // For a pass with `Conv`, by kind of `Rows`.
  struct Pictures {
    std::vector<PictureSize> sizes;
    std::vector<int> offsets;

    bool operator==(const Pictures&) const = default;
  };
  std::map<Rows, Pictures> pictures;

  // For a step of generation: how many keys its sequences see, in their sources and among their own.
  int64_t source_keys = 0;
  int64_t generated_keys = 0;

  int rows(Rows kind) const { return kind == Rows::kTokens ? tokens : first_row(kind, sequences); }
  // Where a sequence's rows begin. They end where the next one's begin.
  int first_row(Rows kind, int64_t sequence) const {
    if (kind == Rows::kSequences) return static_cast<int>(sequence);
    return (kind == Rows::kTokens ? offsets : pictures.at(kind).offsets)[sequence];
  }
  int length(Rows kind, int64_t sequence) const {
    return first_row(kind, sequence + 1) - first_row(kind, sequence);
  }
  PictureSize picture(Rows kind, int64_t sequence) const { return pictures.at(kind).sizes[sequence]; }

  bool operator==(const BatchShape&) const = default;
};

// What a pass asks of its batches. It keeps no weights.
class BatchRules {
 public:
  BatchRules(const Pass& pass, const Capacity& capacity);

  // Throws kInvalidArgument for a batch that a kernel could not safely run.
  BatchShape check(const Batch& batch) const;

  // Call it for each batch that is started. It notes the lengths of the sources that the batch stores.
  void note_started(const Batch& batch) const;

  const Capacity& capacity() const { return capacity_; }
  int most_rows(Rows kind) const { return most_rows_[static_cast<int>(kind)]; }
  int kinds_of_rows() const { return static_cast<int>(most_rows_.size()); }
  bool uses_cache() const { return stores_sources_ || is_step_; }
  bool is_step() const { return is_step_; }
  bool chooses() const { return chooses_; }
  bool takes_ids() const { return tables_.has_value(); }
  bool takes_places() const { return takes_places_; }  // A step depends on a token's place in its sequence.
  std::optional<int32_t> padding_id() const { return padding_id_; }
  const std::optional<Resize>& resize() const { return resize_; }

 private:
  struct Tables {
    int64_t words, positions, types;
  };

  void check_ids(const Sequence& sequence, size_t index) const;
  void note_cache_use(const Step& step);
  void check_slots(const Batch& batch, BatchShape& shape) const;
  void measure_pictures(const Batch& batch, BatchShape& shape) const;

  Capacity capacity_;
  std::vector<int> most_rows_;  // By kind.
  std::vector<PixelGrid> grids_;
  bool takes_pictures_ = false;
  bool stores_sources_ = false;
  bool is_step_ = false;
  bool chooses_ = false;
  std::optional<Tables> tables_;
  std::optional<int32_t> padding_id_;
  bool takes_places_ = false;
  std::optional<Resize> resize_;
  std::vector<Input> inputs_;
};

// A step's work as a function of the batch. It keeps no weights.
class WorkModel {
 public:
  WorkModel() = default;
  // With `stores_bytes`, its result is quantised as it is made.
  WorkModel(const Step& step, DType precision, bool stores_bytes = false);
  // Of copying a value to fp32.
  static WorkModel widening(const Value& value, DType precision);

  // Of copying it to bytes.
  static WorkModel quantizing(const Value& value, DType precision);

  Work operator()(const BatchShape& shape) const;

 private:
  Work& a_row(Rows kind) { return a_row_[kind]; }

  std::map<Rows, Work> a_row_;
  Work a_source_key_;
  Work a_generated_key_;
  Rows key_rows_ = Rows::kTokens;
  double weight_bytes_ = 0;
  double flops_a_token_pair_ = 0;  // For each key that a query sees: so many before it, and so many after.
  int64_t keys_before_ = 0;
  int64_t keys_after_ = 0;
  bool one_query_ = false;
  bool reads_images_ = false;
};

// Throws kUnsupported, with the choices, unless the device computes in `precision`.
void require_precision(const DeviceInfo& device, DType precision);

// Throws kUnsupported, naming the type, if a step is quantised to one that the device lacks.
void require_byte_types(const DeviceInfo& device, const Pass& pass);

}  // namespace fuseline
