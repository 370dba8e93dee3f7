#include "server/http/errors.h"

#include <array>

#include "server/escape.h"
#include "server/http/json_writer.h"
#include "server/tei.h"

namespace fuseline {
namespace {

// As Google's APIs map gRPC's codes.
int native_status(Code code) {
  switch (code) {
    case Code::kInvalidArgument:
      return 400;
    case Code::kPermissionDenied:
      return 401;
    case Code::kNotFound:
      return 404;
    case Code::kResourceExhausted:
      return 429;
    case Code::kCancelled:
      return 499;
    case Code::kUnsupported:
      return 501;
    case Code::kUnavailable:
      return 503;
    case Code::kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

struct Failure {
  Status status;
  int http_status = 0;
  std::string_view tei_type;
};

Failure current_failure(Protocol protocol) {
  constexpr std::array<std::pair<std::string_view, int>, 4> kByTeiError = {
      {{"Validation", 422}, {"Overloaded", 429}, {"Backend", 424}, {"Unhealthy", 503}}};
  const Status status = current_status();
  const auto [type, tei_status] = kByTeiError.at(static_cast<size_t>(tei_error(status.code)));
  try {
    throw;
  } catch (const EmptyListError& error) {
    return {status, error.http_status(), "Empty"};
  } catch (const HttpError& error) {
    return {status, error.http_status(), type};
  } catch (...) {
    const bool tei_has_none = status.code == Code::kNotFound || status.code == Code::kPermissionDenied ||
                              status.code == Code::kCancelled;
    const bool native = protocol == Protocol::kNativeHttp || tei_has_none;
    return {status, native ? native_status(status.code) : tei_status, type};
  }
}

std::string_view openai_type(const Failure& failure) {
  if (failure.http_status == 429) return "rate_limit_error";
  return failure.http_status >= 500 || failure.status.code == Code::kInternal ? "server_error"
                                                                              : "invalid_request_error";
}

}  // namespace

HttpResponse current_error_response(Protocol protocol) {
  const Failure failure = current_failure(protocol);
  const std::string message = abridged(failure.status.message, 2000);
  JsonWriter out;
  out.open_object();
  if (protocol == Protocol::kNativeHttp) {
    out.key("code").string(code_name(failure.status.code)).key("message").string(message);
  } else if (protocol == Protocol::kTeiHttp) {
    out.key("error").string(message).key("error_type").string(failure.tei_type);
  } else {
    // TEI's three fields, of which Cohere has the first; then OpenAI's one.
    out.key("message").string(message);
    out.key("code").integer(failure.http_status).key("type").string(failure.tei_type);
    out.key("error").open_object().key("message").string(message).key("type").string(openai_type(failure));
    out.key("param").null().key("code").string(code_name(failure.status.code)).close_object();
  }
  HttpResponse response{.status = failure.http_status, .body = out.close_object().take()};
  if (response.status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

}  // namespace fuseline
