// HTTP as the routes see it, in no library's terms.
#pragma once

#include <string>
#include <string_view>

#include "base/status.h"
#include "server/http/options.h"

namespace fuseline {

inline constexpr std::string_view kEventStream = "text/event-stream";

struct HttpResponse {
  int status = 200;
  std::string_view content_type = "application/json";
  std::string body;
  HttpHeaders headers;
};

// A failure whose HTTP status is the same in every protocol.
class HttpError : public Error {
 public:
  HttpError(int http_status, Code code, const std::string& message)
      : Error(code, message), http_status_(http_status) {}

  int http_status() const { return http_status_; }

 private:
  int http_status_;
};

// A list of inputs that has none, which TEI tells apart from other bad requests.
class EmptyListError : public HttpError {
 public:
  explicit EmptyListError(std::string_view field)
      : HttpError(400, Code::kInvalidArgument, text("{} is empty; send at least one input", field)) {}
};

}  // namespace fuseline
