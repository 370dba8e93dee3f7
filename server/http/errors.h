// A failure, as each protocol reports it over HTTP.
#pragma once

#include "server/http/message.h"
#include "server/metrics.h"

namespace fuseline {

// The response for the exception being handled. Call it inside a catch block.
HttpResponse current_error_response(Protocol protocol);

}  // namespace fuseline
