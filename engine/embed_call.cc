// Embed: dense, sparse and per-token vectors.
#include <algorithm>
#include <cmath>

#include "engine/tasks.h"

namespace fuseline {
namespace {

// Keeps the first `width` of each row's `columns` values.
void cut_rows(std::vector<float>& rows, size_t columns, size_t width) {
  if (width == columns) return;
  const size_t count = rows.size() / columns;
  for (size_t row = 1; row < count; ++row) {
    const std::span<const float> kept = std::span(rows).subspan(row * columns, width);
    std::ranges::copy(kept, &rows[row * width]);
  }
  rows.resize(count * width);
}

// As `Pool::normalize` does.
void normalize_rows(std::span<float> rows, size_t width) {
  for (; !rows.empty(); rows = rows.subspan(width)) {
    double squares = 0;
    for (const double value : rows.first(width)) squares += value * value;
    const double factor = 1 / std::max(std::sqrt(squares), 1e-12);
    for (float& value : rows.first(width)) value = static_cast<float>(value * factor);
  }
}

class EmbedCall final : public TaskCall<EmbedOptions, EmbedReply> {
 public:
  using TaskCall::TaskCall;

 private:
  void settle_options() override {
    const ModelInfo& info = model().info;
    kind_ = options_.output.value_or(info.sparse ? EmbedOutput::kSparse : EmbedOutput::kDense);
    const bool tokens = kind_ == EmbedOutput::kTokens;
    columns_ = tokens ? info.token_width : info.width;
    width_ = options_.dimensions.value_or(tokens ? columns_ : info.dimensions);
    check_options();

    output_ = tokens ? kTokenVectors : kMainOutput;
    const bool unit_length = options_.normalize.value_or(info.normalizes && !tokens);
    // The pass can normalise only a vector that leaves it finished.
    normalize_ = unit_length && !tokens && !info.sparse && width_ == columns_;
    normalize_here_ = unit_length && !normalize_;
  }

  void check_options() const {
    const ModelInfo& info = model().info;
    if (kind_ == EmbedOutput::kTokens && info.token_width == 0) {
      fail(Code::kInvalidArgument, "{} gives no vector for each token; leave the output out", info.name);
    }
    if (kind_ == EmbedOutput::kSparse && !info.sparse) {
      fail(
          Code::kInvalidArgument,
          "{} has {} pooling, but sparse output needs SPLADE's; call a SPLADE model, or leave the output out",
          info.name, info.pooling);
    }
    if (kind_ == EmbedOutput::kSparse && options_.format == VectorFormat::kBinary) {
      fail(
          Code::kInvalidArgument,
          "every value of a sparse vector is above 0, so its bits would say nothing; ask for another format");
    }
    if (width_ < 1 || width_ > columns_) {
      fail(Code::kInvalidArgument, "dimensions is {}, but must be from 1 to {} for {}", width_, columns_,
           info.name);
    }
    if (info.sparse && kind_ != EmbedOutput::kTokens && width_ < columns_) {
      fail(Code::kInvalidArgument,
           "dimensions is {}, but {} has one for each token of its vocabulary; leave it out", width_,
           info.name);
    }
  }

  // No value of a sparse vector need be 0, and each comes with an index.
  int64_t result_bytes(size_t index) const override {
    return Call::result_bytes(index) * (kind_ == EmbedOutput::kSparse ? 3 : 1);
  }

  void fill(EmbedReply& reply) override {
    reply.output = kind_;
    reply.width = width_;
    if (kind_ == EmbedOutput::kTokens) {
      for (std::vector<float>& rows : token_rows_) finish(rows);
      reply.ragged = std::move(token_rows_);
      return;
    }
    if (model().info.sparse) {
      for (float& value : rows_)
        value = value > 0 ? Model::sparse_weight(value, model().sparse_logarithms) : 0;
    }
    finish(rows_);
    if (kind_ == EmbedOutput::kDense) {
      reply.vectors = std::move(rows_);
    } else {
      drop_zeros(reply);
    }
  }

  void finish(std::vector<float>& rows) const {
    cut_rows(rows, columns_, width_);
    if (normalize_here_) normalize_rows(rows, width_);
  }

  void drop_zeros(EmbedReply& reply) {
    const std::vector<float> dense = std::move(rows_);
    for (std::span<const float> rest = dense; !rest.empty(); rest = rest.subspan(width_)) {
      std::vector<float>& values = reply.ragged.emplace_back();
      std::vector<uint32_t>& indices = reply.indices.emplace_back();
      const size_t count = width_ - std::ranges::count(rest.first(width_), 0.F);
      values.reserve(count);
      indices.reserve(count);
      for (uint32_t i = 0; values.size() < count; ++i) {
        if (rest[i] == 0) continue;
        values.push_back(rest[i]);
        indices.push_back(i);
      }
    }
  }

  EmbedOutput kind_ = EmbedOutput::kDense;
  int columns_ = 0;  // Of a vector as the pass gives it.
  int width_ = 0;    // As the caller gets it.
  bool normalize_here_ = false;
};

}  // namespace

std::shared_ptr<Call> make_call(Request request, const EmbedOptions& options, Callback<EmbedReply> done,
                                CallCounter& counter) {
  return std::make_shared<EmbedCall>(std::move(request), options, std::move(done), counter);
}

}  // namespace fuseline
