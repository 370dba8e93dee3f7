// diffusers' AutoencoderKL: its two passes, and the way between their rows and what users hold.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/include/pass.h"

namespace fuseline {

// Each pass has one `Input` and one output, with a row a pixel, and takes `Sequence::picture`.
struct Autoencoder {
  Pass encode;  // [pixels, 3] to [latent pixels, 2 * latent_channels]: means, then logarithms of variances.
  Pass decode;  // [latent pixels, latent_channels] to [pixels, 3].
  int latent_channels = 0;
  int pixels_a_latent = 0;  // Along each side. `encode` rounds a side down to a multiple of it.

  // A diffusion model works on scaled latents: (latent - shift_factor) * scaling_factor.
  float scaling_factor = 1;
  float shift_factor = 0;
  // One a channel, or both empty. With them it is (latent - mean) / deviation * scaling_factor.
  std::vector<float> latent_means;
  std::vector<float> latent_deviations;

  // The input of `encode`, from interleaved 8-bit RGB.
  static std::vector<float> rows_of_picture(std::span<const uint8_t> rgb);
  // The output of `decode` as such bytes, rounded as diffusers does. The rows must be finite.
  static std::vector<uint8_t> picture_of_rows(std::span<const float> rows);

  // The input of `decode`, from latents of [channels, height, width].
  std::vector<float> rows_of_latents(std::span<const float> latents, bool scaled) const;
  // The output of `encode` in that shape: the latents' means, and their standard deviations.
  std::vector<float> latents_of_rows(std::span<const float> rows, bool scaled) const;
  std::vector<float> deviations_of_rows(std::span<const float> rows, bool scaled) const;
};

}  // namespace fuseline
