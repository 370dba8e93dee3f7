// The models of `fuseline bench models`, whose shapes `fuseline tune` covers.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "kernels/include/pass.h"
#include "models/autoencoder.h"

namespace fuseline {

// By name. Their weights are zeros, which take no memory.
std::vector<std::pair<std::string, Pass>> standard_passes();

// Stable Diffusion's, likewise.
Autoencoder standard_autoencoder();

}  // namespace fuseline
