#include "models/autoencoder.h"

#include <algorithm>
#include <cmath>

namespace fuseline {
namespace {

// scaled = (latent - shift) * factor
struct LatentScale {
  float shift = 0;
  float factor = 1;
};

LatentScale scale_of(const Autoencoder& model, size_t channel, bool scaled) {
  if (!scaled) return {};
  if (model.latent_means.empty()) return {model.shift_factor, model.scaling_factor};
  return {model.latent_means[channel], model.scaling_factor / model.latent_deviations[channel]};
}

// value(mean, logarithm of the variance, scale) of each latent in the encoder's rows, as [channels, pixels].
template <typename Function>
std::vector<float> planes_of(const Autoencoder& model, std::span<const float> rows, bool scaled,
                             const Function& value) {
  const size_t channels = model.latent_channels;
  std::vector<float> planes;
  planes.reserve(rows.size() / 2);
  for (size_t c = 0; c < channels; ++c) {
    const LatentScale scale = scale_of(model, c, scaled);
    for (size_t at = c; at < rows.size(); at += 2 * channels)
      planes.push_back(value(rows[at], rows[at + channels], scale));
  }
  return planes;
}

}  // namespace

std::vector<float> Autoencoder::rows_of_picture(std::span<const uint8_t> rgb) {
  std::vector<float> rows(rgb.size());
  std::ranges::transform(rgb, rows.begin(), [](float byte) { return 2 * (byte / 255) - 1; });
  return rows;
}

std::vector<uint8_t> Autoencoder::picture_of_rows(std::span<const float> rows) {
  std::vector<uint8_t> rgb(rows.size());
  std::ranges::transform(rows, rgb.begin(), [](float value) {
    return static_cast<uint8_t>(std::rint(255 * std::clamp(value / 2 + 0.5F, 0.F, 1.F)));
  });
  return rgb;
}

std::vector<float> Autoencoder::rows_of_latents(std::span<const float> latents, bool scaled) const {
  const size_t channels = latent_channels;
  const size_t pixels = latents.size() / channels;
  std::vector<float> rows(latents.size());
  for (size_t c = 0; c < channels; ++c) {
    const auto [shift, factor] = scale_of(*this, c, scaled);
    for (size_t p = 0; p < pixels; ++p) rows[p * channels + c] = latents[c * pixels + p] / factor + shift;
  }
  return rows;
}

std::vector<float> Autoencoder::latents_of_rows(std::span<const float> rows, bool scaled) const {
  return planes_of(*this, rows, scaled,
                   [](float mean, float, LatentScale scale) { return (mean - scale.shift) * scale.factor; });
}

std::vector<float> Autoencoder::deviations_of_rows(std::span<const float> rows, bool scaled) const {
  return planes_of(*this, rows, scaled, [](float, float log_variance, LatentScale scale) {
    // diffusers keeps the logarithm within these bounds.
    return std::exp(std::clamp(log_variance, -30.F, 20.F) / 2) * scale.factor;
  });
}

}  // namespace fuseline
