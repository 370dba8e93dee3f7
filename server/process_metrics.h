// The process's own series, under the names that Prometheus's client libraries share.
#pragma once

#include <prometheus/metric_family.h>

#include <vector>

namespace fuseline {

// As they are now. One that /proc does not give is left out.
std::vector<prometheus::MetricFamily> process_metrics();

}  // namespace fuseline
