// What the files of the reference share.
#pragma once

#include <cstdint>
#include <functional>

#include "kernels/include/linear.h"

namespace fuseline::reference {

void parallel_for(int threads, int64_t count, const std::function<void(int64_t)>& body);
double dot(const float* a, const float* b, int64_t count);
double activate(Activation activation, double x);

}  // namespace fuseline::reference
