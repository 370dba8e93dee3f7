// The inner loops of the host's resize.
#pragma once

#include <cstdint>

#include "kernels/resample.h"

namespace fuseline {

// A band is this many rows of an image. Transposed, each pixel's column of it is `kColumnBytes` in a row, so
// a horizontal filter fills vectors as a vertical one does.
inline constexpr int kBandRows = 16;
inline constexpr int kColumnBytes = 3 * kBandRows;

// out[i] = the sum over t < count of rows[t][i] * weights[t], rounded as `ResampleTable` says.
void blend_rows(const uint8_t* const* rows, const int32_t* weights, int count, int64_t bytes, uint8_t* out);

// The table's filter over a transposed band, from and to [pixels, kColumnBytes].
void blend_columns(const uint8_t* columns, const ResampleTable& table, uint8_t* out);

// [kBandRows, bytes] to [bytes, kBandRows], and back. Only the first `count` rows are read or written.
void band_to_columns(const uint8_t* band, int count, int64_t bytes, uint8_t* columns);
void columns_to_band(const uint8_t* columns, int count, int64_t bytes, uint8_t* band);

}  // namespace fuseline
