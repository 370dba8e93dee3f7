// The specification: slow, obvious code for every op, as a back end like the others.
#pragma once

#include <memory>

#include "kernels/include/backend.h"

namespace fuseline {

std::unique_ptr<Backend> open_reference_backend(const BackendOptions& options);

}  // namespace fuseline
