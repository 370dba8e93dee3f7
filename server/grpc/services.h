// The protocols of the gRPC port.
#pragma once

#include <vector>

#include "server/grpc/exchange.h"

namespace fuseline::rpc {

Service native_service();
Service kserve_service();
// Those that no loaded model fits are not `serving`.
std::vector<Service> tei_services(const Gateway& gateway);

}  // namespace fuseline::rpc
