// One model's folder in Hugging Face's cache, as huggingface_hub lays it out:
//
//   models--OWNER--NAME/blobs/CHECKSUM[.incomplete]   content, whole or arriving
//                      /snapshots/COMMIT/PATH         a relative link to a blob
//                      /refs/REVISION                 the commit that a branch or tag had
//                      /trees/COMMIT.json             every file of the commit, fetched or not
//                      /.no_exist/COMMIT/PATH         marks a file that the hub was found not to have
//   .locks/models--OWNER--NAME/CHECKSUM.lock
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "hub/files.h"
#include "hub/formats.h"

namespace fuseline::hub {

struct CachedModel {
  std::string commit;
  std::string folder;  // `Selection::folder`
  // Set if the files here would serve, but the hub may have this one too, and it would change the answers.
  std::string unknown_file;
};

class ModelCache {
 public:
  ModelCache(const fs::path& cache, std::string_view id);

  fs::path snapshot(std::string_view commit) const { return root_ / "snapshots" / commit; }
  fs::path folder_of(const CachedModel& model) const;
  fs::path blob(const RemoteFile& file) const { return root_ / "blobs" / file.checksum(); }
  fs::path partial_blob(const RemoteFile& file) const { return blob(file) += ".incomplete"; }
  fs::path lock(const RemoteFile& file) const { return (locks_ / file.checksum()) += ".lock"; }

  // The revision, if all that serving needs is here in the right sizes. Writes nothing.
  std::optional<CachedModel> find(std::string_view revision, std::string_view subfolder) const;
  // Whether this process may add to the model's folder, or make it.
  bool is_writable() const;
  // Links to the other's whole blobs, so that they are not fetched again. They are verified before use.
  void borrow_blobs(const ModelCache& other) const;

  std::optional<Listing> read_listing(std::string_view commit) const;
  void write_listing(std::string_view commit, const Listing& listing) const;
  void write_ref(std::string_view revision, std::string_view commit) const;
  // Makes the file's blob appear in the snapshot, replacing what was there.
  void link(std::string_view commit, std::string_view path, const RemoteFile& file) const;

 private:
  fs::path listing_path(std::string_view commit) const { return (root_ / "trees" / commit) += ".json"; }
  Listing list_snapshot(std::string_view commit) const;
  std::string find_unknown_file(std::string_view commit, const std::string& folder,
                                const Listing& present) const;

  std::string id_;
  fs::path root_;
  fs::path locks_;
};

}  // namespace fuseline::hub
