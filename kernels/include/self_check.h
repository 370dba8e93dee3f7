// The check of a model's kernels before it serves, for a device that is `DeviceInfo::untried`.
#pragma once

#include <functional>
#include <memory>

#include "kernels/include/backend.h"

namespace fuseline {

using OpenBackend = std::function<std::unique_ptr<Backend>(const BackendOptions&)>;

// Compares the kernels that `pass` needs with the reference, in each variant that `options.chooser` allows,
// on a back end of its own. It takes seconds, on `options.threads`. Throws kInternal, with what was wrong and
// what to do, if a kernel fails.
void check_kernels_for(const Pass& pass, DType precision, const OpenBackend& open, BackendOptions options);

}  // namespace fuseline
