// The hub's API for one model. Tries again where that can help, and turns refusals into advice.
#pragma once

#include <functional>
#include <string>

#include "hub/download.h"
#include "hub/files.h"
#include "hub/formats.h"
#include "hub/http.h"

namespace fuseline::hub {

class Client {
 public:
  Client(const ModelSpec& spec, const FetchOptions& options, Patience patience);

  // The commit that the spec's revision names now.
  std::string resolve();
  Listing list(const std::string& commit);

  struct FileRequest {
    std::string commit;
    std::string path;
    uint64_t size = 0;
    uint64_t offset = 0;                           // How much `out` holds already.
    std::function<void(uint64_t offset)> on_step;  // Told how far the file has come.
  };
  // Writes the rest of the file, resuming after each break. It does not verify the content.
  void download(const FileRequest& request, WritableFile& out);

 private:
  struct Page {
    std::string body;
    std::string next;
  };

  Page get_page(const std::string& url);
  // Waits before the next try, or throws if there is to be none. `failures` counts fruitless tries in a row.
  void wait_or_fail(const HttpResult& result, int failures, std::string_view subject) const;
  [[noreturn]] void refuse(const HttpResult& result, std::string_view subject) const;

  const ModelSpec& spec_;
  const FetchOptions& options_;
  Patience patience_;
  Http http_;
};

}  // namespace fuseline::hub
