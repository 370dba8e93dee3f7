// What GET /metrics answers.
#pragma once

#include <memory>
#include <string>

#include "server/gateway.h"

namespace fuseline {

// One a port, since it counts that port's scrapes. Thread-safe.
class MetricsPage {
 public:
  MetricsPage();
  ~MetricsPage();

  MetricsPage(const MetricsPage&) = delete;
  MetricsPage& operator=(const MetricsPage&) = delete;

  // The gateway's metrics, and its health, queues and devices as they are now, in Prometheus's text format.
  std::string scrape(const Gateway& gateway);

 private:
  struct Scrapes;
  std::unique_ptr<Scrapes> scrapes_;
};

}  // namespace fuseline
