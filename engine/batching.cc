#include "engine/batching.h"

namespace fuseline {
namespace {

Call& call_of(const BatchEntry& entry) { return static_cast<Call&>(*entry.job); }
GenerateCall& generation_of(const BatchEntry& entry) { return static_cast<GenerateCall&>(*entry.job); }

void scatter_rows(const ItemBatch& items, const Value& shape, std::span<const float> rows) {
  for (const BatchEntry& entry : items.entries) {
    const size_t values = shape.columns * (shape.rows == Rows::kSequences ? 1 : entry.item.amount.rows);
    call_of(entry).store(entry.item.index, rows.first(values));
    rows = rows.subspan(values);
  }
}

}  // namespace

Batch gather_inputs(const ItemBatch& items, const LoadedPass& pass, const GenerateCall::Runner& runner,
                    BatchInputs& inputs) {
  inputs.sequences.clear();
  inputs.taken.clear();
  for (const BatchEntry& entry : items.entries) {
    inputs.sequences.push_back(pass.generates() ? generation_of(entry).begin(entry, runner)
                                                : call_of(entry).sequence(entry.item.index));
    inputs.taken.push_back(call_of(entry).take_input(entry.item.index));
  }
  if (!pass.takes_pictures())
    return {.sequences = inputs.sequences, .optional_outputs = items.key == kTokenVectors};
  PreparedInput& only = inputs.taken.front();
  if (only.image) only.rows = Autoencoder::rows_of_picture({only.image->pixels.get(), only.image->bytes()});
  inputs.picture_rows = only.rows;
  return {.sequences = inputs.sequences, .inputs = {&inputs.picture_rows, 1}};
}

void scatter_outputs(const ItemBatch& items, const LoadedPass& pass, const BatchResult& result,
                     const GenerateCall::Runner& runner, TokenTimes& times) {
  const TimePoint ended = Clock::real().now();
  times.first.clear();
  times.later.clear();
  if (pass.takes_pictures()) {
    call_of(items.entries.front()).store(items.entries.front().item.index, result.outputs[kMainOutput]);
  } else if (!pass.generates()) {
    scatter_rows(items, pass.outputs[items.key], result.outputs[items.key]);
  }
  for (size_t i = 0; i < items.entries.size(); ++i) {
    const BatchEntry& entry = items.entries[i];
    call_of(entry).note_batch(entry.enqueued, items.pulled, ended);
    if (pass.kind == PassKind::kStep)
      generation_of(entry).add_token(entry.item.index, result.tokens[i], ended, runner, times);
  }
}

void shape_outputs(const ItemBatch& items, Scheduler& scheduler) {
  for (const BatchEntry& entry : items.entries) {
    try {
      if (scheduler.wanted(*entry.job)) call_of(entry).shape(entry.item.index);
    } catch (...) {
      scheduler.cancel(*entry.job, input_failure(entry.item.index));
    }
  }
}

void warm_up(Backend& backend, Program& program, const LoadedModel& model, const LoadedPass& pass) {
  Sequence sequence;
  std::vector<uint8_t> grey;
  std::vector<int32_t> ids;
  std::vector<float> zeros;
  if (pass.takes_pictures()) {
    const bool encodes = pass.kind == PassKind::kEncodeImage;
    const int side = encodes ? model.info.latent_stride : 1;
    sequence = {.length = side * side, .picture = {side, side}};
    zeros.resize(encodes ? 3 * sequence.length : model.info.latent_channels);
  } else if (pass.resize) {
    sequence = {.length = pass.resize->rows_an_image(),
                .image = {.width = pass.resize->width, .height = pass.resize->height}};
    grey.assign(sequence.image.bytes(), 128);
    sequence.image.pixels = grey.data();
  } else if (pass.kind == PassKind::kStep) {
    sequence = {.length = 1};
  } else {
    ids = model.reader()
              .tokenizer.encode("a", {.max_tokens = static_cast<size_t>(model.info.max_input_tokens)})
              .ids;
    if (ids.empty()) ids = {0};
    model.reader().rules.complete(ids);
    sequence = {.length = static_cast<int>(ids.size()), .ids = ids};
  }
  const std::span<const float> rows = zeros;
  backend.submit(program, {.sequences = {&sequence, 1}, .inputs = {&rows, rows.empty() ? 0U : 1U}});
  const BatchResult result = backend.wait();
  if (pass.generates() ? std::ranges::count(result.tokens, kNoToken) > 0
                       : !all_finite(result.outputs[kMainOutput])) {
    fail(Code::kDataLoss, "its first result on {} is not finite: the weights are damaged{}",
         backend.info().id, model.info.precision == DType::kF16 ? ", or they need --precision bf16" : "");
  }
}

}  // namespace fuseline
