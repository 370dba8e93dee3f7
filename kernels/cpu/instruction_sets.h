// What Highway compiles for. Include this before any of its headers.
#pragma once

// These add only build time to SSE2, AVX2 and AVX-512. VNNI is left to oneDNN.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
