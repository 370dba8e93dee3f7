#include "hub/http.h"

#include <curl/curl.h>

#include <array>
#include <cctype>
#include <exception>
#include <utility>

#include "base/status.h"
#include "hub/files.h"
#include "hub/text.h"

namespace fuseline::hub {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kPollMilliseconds = 100;
constexpr size_t kErrorPageBytes = 300;

// Where distributions keep their bundle. libcurl's own default is a path on the machine that built it, which
// neither holds an employer's certificates nor exists once the program has moved.
constexpr std::array kSystemBundles = {
    "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch
    "/etc/pki/tls/certs/ca-bundle.crt",                   // RHEL, Amazon Linux
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora
    "/etc/ssl/ca-bundle.pem",                             // SUSE
    "/etc/ssl/cert.pem",                                  // Alpine
};

// Empty if there is none. An installed program brings Mozilla's, for a system without a bundle.
std::string find_ca_file(const HubSettings& settings) {
  if (!settings.ca_file.empty()) return settings.ca_file;
  for (const char* path : kSystemBundles) {
    if (size_of_file(path).value_or(0) > 0) return path;
  }
  std::error_code ignored;
  const fs::path prefix = fs::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
  const fs::path installed = prefix / "share/fuseline/cacert.pem";
  return prefix.is_absolute() && size_of_file(installed) ? installed.string() : "";
}

// One request, from its options to its result.
class Transfer {
 public:
  Transfer(CURLM* multi, const HubSettings& settings, const HttpRequest& request)
      : multi_(multi), request_(request) {
    if (!easy_) throw std::bad_alloc();
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_USERAGENT, "fuseline/" FUSELINE_VERSION);
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_REDIR_PROTOCOLS_STR, request.url.starts_with("http:") ? "http,https" : "https");
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_QUICK_EXIT, 1L);  // Giving up does not wait for a name look-up that hangs.
    set(CURLOPT_BUFFERSIZE, 512L * 1024);
    set(CURLOPT_ERRORBUFFER, error_.data());
    set(CURLOPT_WRITEFUNCTION, &Transfer::on_body);
    set(CURLOPT_WRITEDATA, this);
    if (request.offset > 0) set(CURLOPT_RANGE, text("{}-", request.offset).c_str());
    if (const std::string file = find_ca_file(settings); !file.empty()) {
      set(CURLOPT_CAINFO, file.c_str());
      set(CURLOPT_PROXY_CAINFO, file.c_str());
    }
    if (!settings.ca_folder.empty()) {
      set(CURLOPT_CAPATH, settings.ca_folder.c_str());
      set(CURLOPT_PROXY_CAPATH, settings.ca_folder.c_str());
    }
    if (!settings.http_proxy.empty() && request.url.starts_with("http:")) {
      set(CURLOPT_PROXY, settings.http_proxy.c_str());
    }
    // libcurl itself withholds credentials from a redirect to another scheme, host or port.
    if (!settings.token.empty() && request.url.starts_with(settings.endpoint + "/")) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, settings.token.c_str());
    }
    curl_multi_add_handle(multi_, easy_.get());
  }

  ~Transfer() { curl_multi_remove_handle(multi_, easy_.get()); }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  HttpResult run(const std::stop_token& stop) {
    for (int running = 1;;) {
      throw_if_stopped(stop);
      if (const CURLMcode code = curl_multi_perform(multi_, &running); code != CURLM_OK) {
        return {.failure = curl_multi_strerror(code)};
      }
      if (thrown_) std::rethrow_exception(thrown_);
      if (running == 0) break;
      if (Clock::now() - heard_at_ > request_.stall_timeout) {
        return {.failure = text("nothing came for {} s", request_.stall_timeout.count())};
      }
      curl_multi_poll(multi_, nullptr, 0, kPollMilliseconds, nullptr);
    }
    int queued = 0;
    const CURLMsg* done = curl_multi_info_read(multi_, &queued);
    return result(done != nullptr ? done->data.result : CURLE_FAILED_INIT);
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(easy_.get(), option, value);
  }

  template <typename Value>
  Value info(CURLINFO which) const {
    Value value{};
    curl_easy_getinfo(easy_.get(), which, &value);
    return value;
  }

  int status() const { return static_cast<int>(info<long>(CURLINFO_RESPONSE_CODE)); }

  std::string header(const char* name) const {
    curl_header* found = nullptr;
    return curl_easy_header(easy_.get(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : "";
  }

  static size_t on_body(char* data, size_t /*one*/, size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      transfer.receive({data, count});
      return count;
    } catch (...) {  // An exception must not cross libcurl's C frames.
      transfer.thrown_ = std::current_exception();
      return CURL_WRITEFUNC_ERROR;
    }
  }

  void receive(std::string_view bytes) {
    const int code = status();
    if (code != 200 && code != 206) {
      error_page_ += bytes.substr(0, kErrorPageBytes - error_page_.size());
      return;
    }
    request_.on_bytes((code == 206 ? request_.offset : 0) + received_, bytes);
    received_ += bytes.size();
    heard_at_ = Clock::now();
  }

  // Link: <ADDRESS>; rel="next", perhaps among other links.
  std::string next_page() const {
    const std::string links = header("Link");
    for (const std::string_view link : split(links, '<')) {
      if (contains(link, "rel=\"next\"")) return std::string(link.substr(0, link.find('>')));
    }
    return {};
  }

  HttpResult result(CURLcode code) const {
    HttpResult result = {.status = status(),
                         .error_code = header("X-Error-Code"),
                         .error_message = header("X-Error-Message"),
                         .next_page = next_page(),
                         .retry_after = std::chrono::seconds(info<curl_off_t>(CURLINFO_RETRY_AFTER))};
    if (result.error_message.empty() && !trim(error_page_).starts_with('<')) {
      result.error_message = split(trim(error_page_), '\n').front();
    }
    std::erase_if(result.error_message, is_control);
    if (code == CURLE_OK) return result;

    result.failure = error_.front() != '\0' ? error_.data() : curl_easy_strerror(code);
    const bool certificate = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    if (certificate) result.failure += "; name the certificate authority's file in REQUESTS_CA_BUNDLE";
    result.lasting = certificate || code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL ||
                     code == CURLE_TOO_MANY_REDIRECTS;
    return result;
  }

  CURLM* multi_;
  const HttpRequest& request_;
  std::array<char, CURL_ERROR_SIZE> error_{};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_easy_init(), curl_easy_cleanup};
  Clock::time_point heard_at_ = Clock::now();
  uint64_t received_ = 0;
  std::string error_page_;
  std::exception_ptr thrown_;
};

}  // namespace

Http::Http(const HubSettings& settings, std::stop_token stop) : settings_(settings), stop_(std::move(stop)) {
  static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (kStarted != CURLE_OK) fail(Code::kInternal, "libcurl did not start: {}", curl_easy_strerror(kStarted));
  connections_.reset(curl_multi_init(), curl_multi_cleanup);
  if (!connections_) throw std::bad_alloc();
}

HttpResult Http::get(const HttpRequest& request) {
  return Transfer(connections_.get(), settings_, request).run(stop_);
}

std::string percent_encode(std::string_view value, std::string_view keep) {
  std::string result;
  for (const char c : value) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain =
        (byte < 0x80 && std::isalnum(byte) != 0) || contains("-._~", {&c, 1}) || contains(keep, {&c, 1});
    result += plain ? std::string(1, c) : text("%{:02X}", byte);
  }
  return result;
}

}  // namespace fuseline::hub
