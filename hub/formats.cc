#include "hub/formats.h"

#include <nlohmann/json.hpp>
#include <set>

#include "base/status.h"
#include "hub/text.h"

namespace fuseline::hub {
namespace {

using Json = nlohmann::json;

constexpr int kListingVersion = 1;

template <typename Reader>
auto parse(std::string_view json, std::string_view source, std::string_view expected, Reader read) {
  try {
    return read(Json::parse(json));
  } catch (const Json::exception& error) {
    fail(Code::kDataLoss, "expected {} in {}, but: {}", expected, source, error.what());
  }
}

const Json::array_t& elements(const Json& value) { return value.get_ref<const Json::array_t&>(); }
const Json::object_t& members(const Json& value) { return value.get_ref<const Json::object_t&>(); }

// `get` would cast any number, whether it fits or not.
uint64_t size_of(const Json& file) { return file.at("size").get_ref<const Json::number_unsigned_t&>(); }

std::string string_or_empty(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? "" : found->get<std::string>();
}

}  // namespace

bool RemoteFile::has_checksum() const {
  return lfs_sha256.empty() ? is_hex(git_sha1, 40) : is_hex(lfs_sha256, 64);
}

std::string parse_commit(std::string_view json, std::string_view source) {
  const std::string commit = parse(json, source, "a model's description",
                                   [](const Json& root) { return root.at("sha").get<std::string>(); });
  if (!is_commit(commit)) fail(Code::kDataLoss, "expected a commit of 40 hex digits in {}", source);
  return commit;
}

Listing parse_tree_page(std::string_view json, std::string_view source) {
  return parse(json, source, "a list of files", [](const Json& root) {
    Listing listing;
    for (const Json& entry : elements(root)) {
      const auto path = entry.at("path").get<std::string>();
      if (string_or_empty(entry, "type") != "file" || !is_inner_path(path)) continue;
      listing[path] = {.size = size_of(entry),
                       .git_sha1 = entry.at("oid").get<std::string>(),
                       .lfs_sha256 = string_or_empty(entry.value("lfs", Json()), "oid"),
                       .xet_hash = string_or_empty(entry, "xetHash")};
    }
    return listing;
  });
}

std::optional<Listing> parse_stored_listing(std::string_view json) {
  try {
    const Json root = Json::parse(json);
    if (root.at("format_version") != kListingVersion) return std::nullopt;
    Listing listing;
    for (const auto& [path, entry] : members(root.at("files"))) {
      const RemoteFile file = {.size = size_of(entry),
                               .git_sha1 = entry.at("blob_id").get<std::string>(),
                               .lfs_sha256 = string_or_empty(entry, "lfs_sha256"),
                               .xet_hash = string_or_empty(entry, "xet_hash")};
      if (!is_inner_path(path) || !file.has_checksum()) return std::nullopt;
      listing[path] = file;
    }
    return listing;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

std::string format_stored_listing(const Listing& listing) {
  Json root;
  root["format_version"] = kListingVersion;
  for (const auto& [path, file] : listing) {
    Json& entry = root["files"][path];
    entry["size"] = file.size;
    entry["blob_id"] = file.git_sha1;
    if (!file.lfs_sha256.empty()) {
      entry["lfs_sha256"] = file.lfs_sha256;
      entry["lfs_size"] = file.size;
    }
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
  }
  return root.dump(1);
}

std::vector<Module> parse_modules(std::string_view json, std::string_view source) {
  return parse(json, source, "a list of modules", [](const Json& root) {
    std::vector<Module> modules;
    for (const Json& entry : elements(root)) {
      const std::string path = string_or_empty(entry, "path");
      std::string folder;
      for (const std::string_view part : split(path, '/')) {
        if (!part.empty() && part != ".") folder.append(part).append("/");
      }
      modules.push_back({.folder = folder, .type = string_or_empty(entry, "type")});
    }
    return modules;
  });
}

std::vector<std::string> parse_shards(std::string_view json, std::string_view source) {
  return parse(json, source, "a weight_map", [](const Json& root) {
    std::set<std::string> shards;
    for (const auto& [tensor, shard] : members(root.at("weight_map")))
      shards.insert(shard.get<std::string>());
    return std::vector(shards.begin(), shards.end());
  });
}

std::string parse_class_name(std::string_view json, std::string_view source) {
  return parse(json, source, "a _class_name",
               [](const Json& root) { return root.at("_class_name").get<std::string>(); });
}

bool is_encoder_decoder(std::string_view json) {
  const Json root = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  return root.is_object() && root.value("is_encoder_decoder", Json()) == true;
}

}  // namespace fuseline::hub
