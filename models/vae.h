// Reads diffusers' AutoencoderKL.
#pragma once

#include <string>

#include "models/autoencoder.h"
#include "models/config.h"
#include "models/weights.h"

namespace fuseline {

// Throws kUnsupported for any other class of diffusers.
void require_autoencoder(const Config& config);

// From the names that older versions of diffusers gave the attention's weights to today's.
std::string modern_vae_name(std::string stored);

Autoencoder read_autoencoder(const Config& config, Weights& weights);

}  // namespace fuseline
