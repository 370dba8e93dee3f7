#include "engine/batching.h"

namespace fuseline {
namespace {

Call& call_of(const BatchEntry& entry) { return static_cast<Call&>(*entry.job); }

}  // namespace

Batch gather_inputs(const ItemBatch& items, BatchInputs& inputs) {
  inputs.sequences.clear();
  inputs.taken.clear();
  for (const BatchEntry& entry : items.entries) {
    inputs.sequences.push_back(call_of(entry).sequence(entry.item.index));
    inputs.taken.push_back(call_of(entry).take_input(entry.item.index));
  }
  return {.sequences = inputs.sequences, .optional_outputs = items.key == kTokenVectors};
}

void scatter_outputs(const ItemBatch& items, const LoadedPass& pass, const BatchResult& result) {
  const TimePoint ended = Clock::real().now();
  const Value& shape = pass.outputs[items.key];
  std::span<const float> rows = result.outputs[items.key];
  for (const BatchEntry& entry : items.entries) {
    const size_t values = shape.columns * (shape.rows == Rows::kTokens ? entry.item.amount.rows : 1);
    call_of(entry).store(entry.item.index, rows.first(values));
    call_of(entry).note_batch(entry.enqueued, items.pulled, ended);
    rows = rows.subspan(values);
  }
}

void warm_up(Backend& backend, Program& program, const LoadedModel& model, const LoadedPass& pass) {
  Sequence sequence;
  std::vector<uint8_t> grey;
  std::vector<int32_t> ids;
  if (pass.resize) {
    sequence = {.length = pass.resize->rows_an_image(),
                .image = {.width = pass.resize->width, .height = pass.resize->height}};
    grey.assign(sequence.image.bytes(), 128);
    sequence.image.pixels = grey.data();
  } else {
    ids = model.reader()
              .tokenizer.encode("a", {.max_tokens = static_cast<size_t>(model.info.max_input_tokens)})
              .ids;
    if (ids.empty()) ids = {0};
    model.reader().rules.complete(ids);
    sequence = {.length = static_cast<int>(ids.size()), .ids = ids};
  }
  backend.submit(program, {.sequences = {&sequence, 1}});
  if (!all_finite(backend.wait().outputs[kMainOutput])) {
    fail(Code::kDataLoss, "its first result on {} is not finite: the weights are damaged{}",
         backend.info().id, model.info.precision == DType::kF16 ? ", or they need --precision bf16" : "");
  }
}

}  // namespace fuseline
