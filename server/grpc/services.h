// The protocols of the gRPC port.
#pragma once

#include <vector>

#include "server/grpc/exchange.h"

namespace fuseline::rpc {

Service native_service();
Service kserve_service();
std::vector<Service> tei_services();

}  // namespace fuseline::rpc
