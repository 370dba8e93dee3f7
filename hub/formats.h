// The JSON that the hub sends and the cache holds. Parsers throw kDataLoss, naming `source`.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fuseline::hub {

struct RemoteFile {
  uint64_t size = 0;
  std::string git_sha1;    // Of the content as a git blob, or for a large file of its pointer.
  std::string lfs_sha256;  // Of the content. Set only for a large file.
  std::string xet_hash;    // Not used here, but huggingface_hub expects it in a listing that we store.

  // What verifies the file, and names it in the cache.
  const std::string& checksum() const { return lfs_sha256.empty() ? git_sha1 : lfs_sha256; }
  // False where the hub masks checksums, as it does for a gated model until access is granted.
  bool has_checksum() const;
};

// The files of one commit, by path. No path leads outside the snapshot.
using Listing = std::map<std::string, RemoteFile, std::less<>>;

// The answers of /api/models/ID/revision/REVISION and of one page of /api/models/ID/tree/COMMIT.
std::string parse_commit(std::string_view json, std::string_view source);
Listing parse_tree_page(std::string_view json, std::string_view source);

// huggingface_hub's trees/COMMIT.json, version 1. Any other version, or damage, reads as nothing.
std::optional<Listing> parse_stored_listing(std::string_view json);
std::string format_stored_listing(const Listing& listing);

struct Module {
  std::string folder;  // Empty for the root, and otherwise ending in '/'.
  std::string type;
};

// sentence-transformers' modules.json, and the distinct files in an index of shards.
std::vector<Module> parse_modules(std::string_view json, std::string_view source);
std::vector<std::string> parse_shards(std::string_view json, std::string_view source);

// Of a config.json. Damage reads as false in the second, and is left for whoever loads the model to report.
std::string parse_class_name(std::string_view json, std::string_view source);
bool is_encoder_decoder(std::string_view json);

}  // namespace fuseline::hub
