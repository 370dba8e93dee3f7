#include "hub/client.h"

#include <algorithm>
#include <thread>

#include "base/status.h"
#include "hub/text.h"

namespace fuseline::hub {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr int kTries = 5;
constexpr seconds kBriefTimeout{2};
constexpr seconds kLongestWait{60};
constexpr size_t kLargestPageBytes = size_t{64} << 20;
constexpr int kMostPages = 1000;

bool is_transient(const HttpResult& result) {
  if (!result.failure.empty()) return !result.lasting;
  return result.status == 408 || result.status == 429 || result.status >= 500;
}

// An endpoint may carry a mirror's password, which has no place in a log.
std::string without_password(std::string url) {
  const size_t host = url.find("://") + 3;
  const size_t at = url.rfind('@', url.find('/', host));
  if (at != std::string::npos && at >= host) url.erase(host, at + 1 - host);
  return url;
}

}  // namespace

Client::Client(const ModelSpec& spec, const FetchOptions& options, Patience patience)
    : spec_(spec), options_(options), patience_(patience), http_(options.settings, options.stop) {}

std::string Client::resolve() {
  if (is_commit(spec_.revision)) return spec_.revision;
  const std::string url = text("{}/api/models/{}/revision/{}", options_.settings.endpoint, spec_.id,
                               percent_encode(spec_.revision));
  return parse_commit(get_page(url).body, without_password(url));
}

Listing Client::list(const std::string& commit) {
  Listing listing;
  std::string url = text("{}/api/models/{}/tree/{}?recursive=true&expand=false", options_.settings.endpoint,
                         spec_.id, commit);
  for (int pages = 0; !url.empty(); ++pages) {
    if (pages == kMostPages) fail(Code::kDataLoss, "the hub's list of the files of {} has no end", spec_.id);
    const Page page = get_page(url);
    listing.merge(parse_tree_page(page.body, without_password(url)));
    url = page.next;
  }
  return listing;
}

Client::Page Client::get_page(const std::string& url) {
  for (int failures = 1;; ++failures) {
    std::string body;
    const HttpResult result = http_.get({
        .url = url,
        .stall_timeout = patience_ == Patience::kBrief ? kBriefTimeout : options_.settings.stall_timeout,
        .on_bytes =
            [&](uint64_t /*offset*/, std::string_view bytes) {
              if (body.append(bytes).size() <= kLargestPageBytes) return;
              fail(Code::kDataLoss, "{} sent over {} bytes of JSON", without_password(url),
                   kLargestPageBytes);
            },
    });
    if (result.ok()) {
      patience_ = Patience::kRetry;  // The hub is there.
      return {.body = std::move(body), .next = result.next_page};
    }
    wait_or_fail(result, failures, spec_.id);
  }
}

void Client::download(const FileRequest& request, WritableFile& out) {
  const std::string subject = text("{} of {}", request.path, spec_.id);
  const std::string url = text("{}/{}/resolve/{}/{}", options_.settings.endpoint, spec_.id, request.commit,
                               percent_encode(request.path, "/"));
  uint64_t done = request.offset;
  const auto write = [&](uint64_t offset, std::string_view bytes) {
    if (offset + bytes.size() > request.size) {
      fail(Code::kDataLoss, "{} should have {} bytes, but more came; check any proxy or mirror", subject,
           request.size);
    }
    out.write_at(offset, bytes);
    done = std::max(done, offset + bytes.size());
    request.on_step(done);
  };
  for (int failures = 0; done < request.size;) {
    const uint64_t before = done;
    HttpResult result = http_.get(
        {.url = url, .offset = done, .stall_timeout = options_.settings.stall_timeout, .on_bytes = write});
    if (done == request.size) break;
    if (result.ok()) result.failure = text("it ended after {} of {} bytes", done, request.size);
    failures = done > before ? 0 : failures + 1;
    wait_or_fail(result, failures, subject);
  }
}

void Client::wait_or_fail(const HttpResult& result, int failures, std::string_view subject) const {
  if (!is_transient(result) || failures >= kTries || patience_ == Patience::kBrief) refuse(result, subject);
  const milliseconds backoff = options_.settings.retry_delay * (1 << std::max(failures - 1, 0));
  const auto until = std::chrono::steady_clock::now() +
                     std::max<milliseconds>(backoff, std::min(result.retry_after, kLongestWait));
  while (std::chrono::steady_clock::now() < until) {
    throw_if_stopped(options_.stop);
    std::this_thread::sleep_for(milliseconds(20));
  }
}

void Client::refuse(const HttpResult& result, std::string_view subject) const {
  const std::string hub = without_password(options_.settings.endpoint);
  if (!result.failure.empty()) {
    fail(Code::kUnavailable, "cannot fetch {} from {}: {}{}", subject, hub, result.failure,
         result.lasting ? "" : "; check the network, HF_ENDPOINT and HTTPS_PROXY");
  }
  const bool has_token = !options_.settings.token.empty();
  const std::string answer =
      text("HTTP {}{}{}", result.status, result.error_message.empty() ? "" : ": ", result.error_message);
  if (result.error_code == "GatedRepo") {
    fail(Code::kPermissionDenied, "{} is gated; ask for access at {}/{}, {}", spec_.id, hub, spec_.id,
         has_token ? "with the account that HF_TOKEN belongs to" : "then set HF_TOKEN");
  }
  if (result.error_code == "RevisionNotFound") {
    fail(Code::kNotFound, "{} has no revision \"{}\"; see {}/{} for its branches, tags and commits", spec_.id,
         spec_.revision, hub, spec_.id);
  }
  // To a stranger the hub answers 401 for a model that does not exist, so as not to reveal private ones.
  if (result.status == 404 || result.error_code == "RepoNotFound" || (result.status == 401 && !has_token)) {
    if (subject != spec_.id) fail(Code::kNotFound, "{} lists {}, but answers {}", hub, subject, answer);
    fail(Code::kNotFound, "{} is neither a folder nor a model on {} (HTTP {}); check the spelling, {}",
         subject, hub, result.status,
         has_token ? "and that HF_TOKEN may read it" : "or set HF_TOKEN if the model is private");
  }
  if (result.status == 401 || result.status == 403) {
    fail(Code::kPermissionDenied, "{} refused {} ({}); {}", hub, subject, answer,
         has_token ? "check HF_TOKEN, or the token that `hf auth login` saved" : "it may need HF_TOKEN");
  }
  fail(Code::kUnavailable, "cannot fetch {} from {} ({}); try again later", subject, hub, answer);
}

}  // namespace fuseline::hub
