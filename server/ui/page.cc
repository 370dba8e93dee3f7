#include "server/ui/page.h"

#include <string_view>

namespace fuseline {
namespace {

struct EmbeddedFile {
  std::string_view path;
  std::string_view body;
};

constexpr EmbeddedFile kEmbeddedFiles[] = {
#include "ui_files.inc"
};

// Only this server's own files, and nothing inline. blob: is for the user's images. With Trusted Types and no
// policy to make one, the browser refuses to parse any string as HTML, so text cannot become markup.
constexpr const char* kContentSecurityPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

std::string_view content_type_of(std::string_view path) {
  if (path.ends_with(".html")) return "text/html; charset=utf-8";
  if (path.ends_with(".css")) return "text/css; charset=utf-8";
  if (path.ends_with(".svg")) return "image/svg+xml";
  return "text/javascript; charset=utf-8";
}

}  // namespace

std::vector<StaticFile> ui_files() {
  const HttpHeaders headers = {
      {"Content-Security-Policy", kContentSecurityPolicy},
      {"X-Content-Type-Options", "nosniff"},
      {"Cache-Control", "no-cache"},  // Or an upgrade would leave a browser with files of two versions.
  };
  std::vector<StaticFile> files;
  for (const EmbeddedFile& file : kEmbeddedFiles) {
    files.push_back({.path = file.path == "/ui/index.html" ? "/ui" : file.path,
                     .content_type = content_type_of(file.path),
                     .body = file.body,
                     .headers = headers});
  }
  return files;
}

}  // namespace fuseline
