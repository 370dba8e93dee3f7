// The layouts are those of AMD's Matrix Instruction Calculator. They lead from a matrix's element to its
// lane, the opposite way to the kernels' formulas, with which they share nothing.
#include "kernels/hip/emulator/instructions.h"

#include <immintrin.h>

#include <bit>

namespace fuseline::emulator {
namespace {

constexpr int kSide = 16;

struct Holder {
  int lane, element;
};

// A's element (i, k) lies as B's (k, i) does.
struct Mfma {
  static constexpr Holder operand(int i, int k) { return {16 * (k / 4) + i, k % 4}; }
  static constexpr Holder sum(int i, int j) { return {16 * (i / 4) + j, i % 4}; }
  static constexpr int kTerms = 4;
  static constexpr bool kFlushes = true;  // gfx90a takes subnormal operands for zero.
};

struct Wmma {
  static constexpr Holder operand(int i, int k) { return {i, k}; }
  static constexpr Holder sum(int i, int j) { return {16 * (i % 2) + j, i / 2}; }
  static constexpr int kTerms = 16;
  static constexpr bool kFlushes = false;
};

// A GPU whose results are not where its maker says.
const bool has_wrong_layout = is_planted("layout");

template <typename Layout, bool kHalf>
void widen(const uint16_t* bits, float* to) {
  for (int i = 0; i < Layout::kTerms; i += 4) {
    __m128i four = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(bits + i));
    const __m128i exponents = _mm_and_si128(four, _mm_set1_epi16(kHalf ? 0x7c00 : 0x7f80));
    if (Layout::kFlushes) four = _mm_andnot_si128(_mm_cmpeq_epi16(exponents, _mm_setzero_si128()), four);
    _mm_storeu_ps(
        to + i, kHalf ? _mm_cvtph_ps(four) : _mm_castsi128_ps(_mm_unpacklo_epi16(_mm_setzero_si128(), four)));
  }
}

template <typename Layout, bool kHalf>
void multiply(Thread* wave) {
  constexpr int kHolders = kSide * kSide / Layout::kTerms;
  float a[kHolders][Layout::kTerms];
  float b[kHolders][Layout::kTerms];
  for (int lane = 0; lane < kHolders; ++lane) {
    widen<Layout, kHalf>(wave[lane].a, a[lane]);
    widen<Layout, kHalf>(wave[lane].b, b[lane]);
  }
  using Row [[gnu::vector_size(kSide * sizeof(float))]] = float;
  Row rows[kSide];
  for (int j = 0; j < kSide; ++j) {
#pragma GCC unroll 16
    for (int k = 0; k < kSide; ++k) rows[k][j] = b[Layout::operand(j, k).lane][Layout::operand(j, k).element];
  }
  for (int i = 0; i < kSide; ++i) {
    Row sums = {};
#pragma GCC unroll 16
    for (int k = 0; k < kSide; ++k)
      sums += a[Layout::operand(i, k).lane][Layout::operand(i, k).element] * rows[k];
    const int row = has_wrong_layout ? i ^ 1 : i;
#pragma GCC unroll 16
    for (int j = 0; j < kSide; ++j) wave[Layout::sum(row, j).lane].c[Layout::sum(row, j).element] += sums[j];
  }
}

void require_repeated_operands(const Thread* wave) {
  unsigned differences = 0;
  for (int lane = 0; lane < kSide; ++lane) {
    const Thread& first = wave[lane];
    const Thread& second = wave[lane + kSide];
    for (int k = 0; k < kSide; ++k) differences |= (first.a[k] ^ second.a[k]) | (first.b[k] ^ second.b[k]);
  }
  if (differences != 0) fault("lanes 16 to 31 of a WMMA do not repeat the operands of lanes 0 to 15");
}

}  // namespace

void permute(Thread* wave) {
  for (int lane = 0; lane < kWaveSize; ++lane) {
    if (wave[lane].b[0] >= kWaveSize) fault("a lane reads from outside its wave");
    const uint16_t* word = wave[wave[lane].b[0]].a;
    wave[lane].c[0] = std::bit_cast<float>(word[0] | uint32_t{word[1]} << 16);
  }
}

void mfma_f16(Thread* wave) { multiply<Mfma, true>(wave); }
void mfma_bf16(Thread* wave) { multiply<Mfma, false>(wave); }

void wmma_f16(Thread* wave) {
  require_repeated_operands(wave);
  multiply<Wmma, true>(wave);
}
void wmma_bf16(Thread* wave) {
  require_repeated_operands(wave);
  multiply<Wmma, false>(wave);
}

}  // namespace fuseline::emulator
