// Between the scheduler's batches and a back end's: calls' inputs go in, and their rows come out.
#pragma once

#include <vector>

#include "engine/loaded_model.h"

namespace fuseline {

// What the back end runs for `items`. It is a view of `sequences`, which is overwritten, and of the calls'
// inputs until `release_inputs`.
Batch gather_inputs(const ItemBatch& items, std::vector<Sequence>& sequences);
void release_inputs(const ItemBatch& items);

// Copies each input's rows to its call, and no more: the device may be waiting.
void scatter_outputs(const ItemBatch& items, const LoadedPass& pass, const BatchResult& result);

// Runs one small input: enough to load the kernels, and to throw for weights that are not numbers.
void warm_up(Backend& backend, Program& program, const LoadedModel& model, const LoadedPass& pass);

}  // namespace fuseline
