// Between the scheduler's batches and a back end's: calls' inputs go in, and their rows come out.
#pragma once

#include <vector>

#include "engine/generate_call.h"

namespace fuseline {

// What a batch has views of.
struct BatchInputs {
  std::vector<Sequence> sequences;
  std::vector<PreparedInput> taken;
  std::span<const float> picture_rows;
};

// What the back end runs for `items`. It overwrites `inputs`, and moves the calls' ids and images there, so
// that a CPU which is given up as stuck can read on. Only a `PixelInput` stays with its call.
Batch gather_inputs(const ItemBatch& items, const LoadedPass& pass, const GenerateCall::Runner& runner,
                    BatchInputs& inputs);

// Copies each input's rows or token to its call, and no more: the device may be waiting. It overwrites
// `times`.
void scatter_outputs(const ItemBatch& items, const LoadedPass& pass, const BatchResult& result,
                     const GenerateCall::Runner& runner, TokenTimes& times);

// Makes what a batch of pictures left in its calls into their results, which may take as long as the batch
// did.
void shape_outputs(const ItemBatch& items, Scheduler& scheduler);

// Runs one small input: enough to load the kernels, and to throw for weights that are not numbers.
void warm_up(Backend& backend, Program& program, const LoadedModel& model, const LoadedPass& pass);

}  // namespace fuseline
