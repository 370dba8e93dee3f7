// Runs a kernel's own source on the CPU. Blocks run one after another, and a block's threads are fibers: each
// goes on until it needs the rest of its wave, or of its block.
#pragma once

#include <hip/hip_runtime_api.h>

#include <cstdint>
#include <functional>
#include <string_view>

namespace fuseline::emulator {

#ifdef __GFX11__
constexpr int kWaveSize = 32;
#else
constexpr int kWaveSize = 64;
#endif
constexpr int kMostThreads = 1024;

struct Thread;
// Reads the operands of a wave's threads, and leaves their results in `c`.
using Instruction = void (*)(Thread* wave);

struct Thread {
  alignas(32) uint16_t a[16], b[16];
  float c[8];
  dim3 index;
  unsigned number;  // In its block.

  Instruction waits_for;  // Null at a barrier.
  bool ended;
  void* stack_pointer;
};

struct Place {
  dim3 block, block_size, grid_size;
};

extern Thread* current;
extern Place place;

// Returns when the whole wave has come and executed it; or for null, when the whole block has come.
void meet(Instruction instruction);

// One at a time, whatever the threads that call it.
void run_grid(dim3 grid, dim3 block, const std::function<void()>& kernel);

// Runs it, or adds it to the graph that the stream records.
void launch(dim3 grid, dim3 block, hipStream_t stream, std::function<void()> kernel);

// Whether FUSELINE_EMULATED_FAULT names this fault, which shows that a check can fail.
bool is_planted(std::string_view fault);

// Ends the program, for what hardware would do silently and wrongly.
[[noreturn]] void fault(const char* what);

}  // namespace fuseline::emulator
