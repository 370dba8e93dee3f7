// ThreadSanitizer is told that each wave is a thread, and that only barriers order them. This file is never
// instrumented itself.
#include "kernels/hip/emulator/waves.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <span>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's and the sanitizer's
// names.
extern "C" {
extern unsigned char __start_emulated_lds[], __stop_emulated_lds[];

[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
[[gnu::weak]] void __tsan_acquire(void* object);
[[gnu::weak]] void __tsan_release(void* object);

// swapcontext makes a system call, which would take most of the time.
void fuseline_switch_stacks(void** save, void* resume);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

asm(R"(
  .pushsection .text
fuseline_switch_stacks:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  ret
  .popsection
)");

namespace fuseline::emulator {

Thread* current = nullptr;
Place place;

namespace {

constexpr size_t kSavedRegisters = 6;
constexpr size_t kStackWords = 8192 + 8;  // Not a power of 2, so that the stacks' tops share no cache set.

std::array<Thread, kMostThreads> threads;
alignas(16) std::array<std::array<uintptr_t, kStackWords>, kMostThreads> stacks;
void* scheduler = nullptr;
const std::function<void()>* body = nullptr;
const bool lacks_barriers = is_planted("barrier");

// To the first of a wave's threads from `next` on that has not ended, or else to the scheduler.
void pass_on(void** save, Thread* next, const Thread* end) {
  while (next != end && next->ended) ++next;
  if (next != end) current = next;
  fuseline_switch_stacks(save, next != end ? next->stack_pointer : scheduler);
}

void start_thread() {
  (*body)();
  current->ended = true;
  meet(nullptr);
}

void reset_thread(unsigned number) {
  // As a call leaves it: 8 bytes below a multiple of 16.
  uintptr_t* top = stacks[number].data() + kStackWords - 2;
  *top = reinterpret_cast<uintptr_t>(start_thread);
  Thread& thread = threads[number];
  thread.index = {number % place.block_size.x, number / place.block_size.x, 0};
  thread.number = number;
  thread.waits_for = nullptr;
  thread.ended = false;
  thread.stack_pointer = top - kSavedRegisters;
}

bool have_ended(std::span<const Thread> some) { return std::ranges::all_of(some, &Thread::ended); }

void run_to_barrier(std::span<Thread> wave) {
  while (!have_ended(wave)) {
    pass_on(&scheduler, wave.data(), wave.data() + wave.size());
    const Instruction instruction = wave.front().waits_for;
    if (std::ranges::count(wave, instruction, &Thread::waits_for) != kWaveSize)
      fault("the lanes of a wave do not all reach an instruction that needs them all");
    if (instruction == nullptr) return;
    instruction(wave.data());
  }
}

// What orders waves: the start of a block, its barriers and its end. Two objects take turns, as one wave may
// reach the next barrier before another has left the last.
class Order {
 public:
  void arrive() {
    if (__tsan_release != nullptr) __tsan_release(&gates_[turn_ ^ 1]);
  }
  void open() { turn_ ^= 1; }
  void leave() {
    if (__tsan_acquire != nullptr) __tsan_acquire(&gates_[turn_]);
  }

  void run_wave(unsigned index) {
    constexpr unsigned kWithoutOrdering = 1;
    void* const host = __tsan_get_current_fiber != nullptr ? __tsan_get_current_fiber() : nullptr;
    if (host != nullptr && fibers_[index] == nullptr) fibers_[index] = __tsan_create_fiber(0);
    if (host != nullptr) __tsan_switch_to_fiber(fibers_[index], kWithoutOrdering);
    leave();
    run_to_barrier(std::span(threads).subspan(size_t{index} * kWaveSize, kWaveSize));
    arrive();
    if (host != nullptr) __tsan_switch_to_fiber(host, kWithoutOrdering);
  }

 private:
  std::array<uint64_t, 2> gates_ = {};
  unsigned turn_ = 0;
  std::array<void*, kMostThreads / kWaveSize> fibers_ = {};
};

void run_block(unsigned count) {
  static Order order;
  std::fill(__start_emulated_lds, __stop_emulated_lds, 0xff);
  for (unsigned number = 0; number < count; ++number) reset_thread(number);
  order.arrive();
  order.open();
  while (!have_ended(std::span(threads).first(count))) {
    for (unsigned wave = 0; wave < count / kWaveSize; ++wave) order.run_wave(wave);
    order.open();
  }
  order.leave();
}

}  // namespace

void meet(Instruction instruction) {
  if (lacks_barriers && instruction == nullptr && !current->ended) return;
  current->waits_for = instruction;
  pass_on(&current->stack_pointer, current + 1, current + (kWaveSize - current->number % kWaveSize));
}

void run_grid(dim3 grid, dim3 block, const std::function<void()>& kernel) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (block.x * block.y % kWaveSize != 0) fault("a block is not made of whole waves");
  body = &kernel;
  for (unsigned index = 0; index < grid.x * grid.y; ++index) {
    place = {{index % grid.x, index / grid.x, 0}, block, grid};
    run_block(block.x * block.y);
  }
}

bool is_planted(std::string_view fault) {
  const char* name = std::getenv("FUSELINE_EMULATED_FAULT");
  return name != nullptr && name == fault;
}

void fault(const char* what) {
  std::fprintf(stderr, "emulated block %u, %u: %s\n", place.block.x, place.block.y, what);
  std::abort();
}

}  // namespace fuseline::emulator
