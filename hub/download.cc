#include "hub/download.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "base/status.h"
#include "hub/checksum.h"
#include "hub/client.h"
#include "hub/selection.h"

namespace fuseline::hub {
namespace {

using Clock = std::chrono::steady_clock;
using OnStep = std::function<void(uint64_t offset)>;

class Download {
 public:
  Download(const ModelSpec& spec, const FetchOptions& options, const ModelCache& cache, Patience patience)
      : spec_(spec), options_(options), cache_(cache), client_(spec, options, patience) {}

  CachedModel run() {
    commit_ = client_.resolve();
    const std::optional<Listing> stored = options_.refresh ? std::nullopt : cache_.read_listing(commit_);
    listing_ = stored ? *stored : client_.list(commit_);
    // Stored before any file, since it is what shows a half-filled snapshot to be one.
    const bool unmasked =
        std::ranges::all_of(listing_, [](const auto& entry) { return entry.second.has_checksum(); });
    if (!stored && unmasked && !listing_.empty()) cache_.write_listing(commit_, listing_);

    Selection selection = select_files(spec_.id, spec_.subfolder, listing_, [&](const std::string& path) {
      if (!is_cached(path)) fetch(path, [](uint64_t) {});
      return read_file(in_snapshot(path)).value_or("");
    });
    std::vector<std::string>& paths = selection.paths;
    std::erase_if(paths, [&](const std::string& path) { return is_cached(path); });
    if (!paths.empty()) fetch_with_progress(paths);
    cache_.write_ref(spec_.revision, commit_);
    return {.commit = commit_, .folder = selection.folder};
  }

 private:
  fs::path in_snapshot(const std::string& path) const { return cache_.snapshot(commit_) / path; }

  // Whether the snapshot has the file, after linking it if another commit brought the same content.
  bool is_cached(const std::string& path) const {
    const RemoteFile& file = listing_.at(path);
    if (!file.has_checksum()) {
      fail(Code::kPermissionDenied,
           "the hub withholds the checksum of {} of {}, as it does for a gated model; ask for access on the "
           "model's page, and set HF_TOKEN",
           path, spec_.id);
    }
    // Weights are verified once, as they arrive. Small files are cheap to verify whenever a model is mended.
    const bool verify = options_.refresh || file.lfs_sha256.empty();
    if (verify ? matches(in_snapshot(path), file) : size_of_file(in_snapshot(path)) == file.size) return true;
    if (!matches(cache_.blob(file), file)) return false;
    cache_.link(commit_, path, file);
    return true;
  }

  bool matches(const fs::path& path, const RemoteFile& file) const {
    return matches_checksum(path, file, options_.stop);
  }

  uint64_t resumable_bytes(const RemoteFile& file) const {
    const uint64_t size = size_of_file(cache_.partial_blob(file)).value_or(0);
    return size <= file.size ? size : 0;
  }

  void fetch_with_progress(const std::vector<std::string>& paths) {
    Progress progress = {.model = spec_.id, .file = paths.front()};
    std::vector<uint64_t> counted;  // Each file's share of done_bytes.
    for (const std::string& path : paths) {
      progress.total_bytes += listing_.at(path).size;
      progress.done_bytes += counted.emplace_back(resumable_bytes(listing_.at(path)));
    }
    check_space(progress.total_bytes - progress.done_bytes);

    const Clock::time_point start = Clock::now();
    const auto report = [&] {
      progress.seconds = std::chrono::duration<double>(Clock::now() - start).count();
      if (options_.on_progress) options_.on_progress(progress);
    };
    std::exception_ptr failure;
    report();
    for (size_t i = 0; i < paths.size() && !failure; ++i) {
      progress.file = paths[i];
      const auto count = [&](uint64_t offset) {
        progress.done_bytes = progress.done_bytes - counted[i] + offset;
        counted[i] = offset;
        report();
      };
      try {
        fetch(paths[i], count);
        count(listing_.at(paths[i]).size);
      } catch (...) {
        failure = std::current_exception();
      }
    }
    progress.finished = true;
    report();
    if (failure) std::rethrow_exception(failure);
  }

  void check_space(uint64_t bytes) const {
    std::error_code error;
    const fs::space_info space = fs::space(options_.settings.cache, error);
    // Some network and FUSE file systems report no capacity at all.
    if (error || space.capacity == 0 || bytes <= (geteuid() == 0 ? space.free : space.available)) return;
    fail(Code::kResourceExhausted,
         "{} needs {} MB more in {}, but {} MB are free; free some space, or set HF_HUB_CACHE to a larger "
         "disk",
         spec_.id, bytes / 1'000'000 + 1, options_.settings.cache.string(), space.available / 1'000'000);
  }

  void fetch(const std::string& path, const OnStep& on_step) {
    const RemoteFile& file = listing_.at(path);
    const FileLock lock(cache_.lock(file), options_.stop);
    if (is_cached(path)) return;  // Whoever held the lock has fetched it.

    // What an earlier run left may be the damaged part, so a resumed file gets a second try from its start.
    const uint64_t resumed = resumable_bytes(file);
    if (!fetch_from(resumed, path, on_step) && (resumed == 0 || !fetch_from(0, path, on_step))) {
      fail(Code::kDataLoss,
           "{} of {} does not have the checksum {} that the hub lists, and was discarded; try again, and "
           "check "
           "any proxy or mirror",
           path, spec_.id, file.checksum());
    }
    move_file(cache_.partial_blob(file), cache_.blob(file));
    cache_.link(commit_, path, file);
  }

  // Whether the partial blob is now whole and right. A wrong one is removed.
  bool fetch_from(uint64_t offset, const std::string& path, const OnStep& on_step) {
    const RemoteFile& file = listing_.at(path);
    const fs::path partial = cache_.partial_blob(file);
    if (offset == 0) unlink(partial.c_str());
    WritableFile out(partial);
    client_.download(
        {.commit = commit_, .path = path, .size = file.size, .offset = offset, .on_step = on_step}, out);
    out.sync();
    if (matches(partial, file)) return true;
    unlink(partial.c_str());
    on_step(0);
    return false;
  }

  const ModelSpec& spec_;
  const FetchOptions& options_;
  const ModelCache& cache_;
  Client client_;
  std::string commit_;
  Listing listing_;
};

}  // namespace

CachedModel download_model(const ModelSpec& spec, const FetchOptions& options, const ModelCache& cache,
                           Patience patience) {
  return Download(spec, options, cache, patience).run();
}

}  // namespace fuseline::hub
