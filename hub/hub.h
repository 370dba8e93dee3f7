// From what a user typed to a verified local folder. Downloads share Hugging Face's cache.
#pragma once

#include <filesystem>
#include <stop_token>
#include <string>
#include <string_view>

#include "hub/progress.h"
#include "hub/settings.h"

namespace fuseline {

// A parsed `[NAME=]MODEL[@REVISION]`. Exactly one of `id` and `folder` is set.
struct ModelSpec {
  std::string name;              // What calls name the model by: NAME, or MODEL's last path part.
  std::string id;                // "owner/model", or "model" for an id from before the hub had owners.
  std::string revision;          // A branch, tag or commit; "main" unless given. Empty for a folder.
  std::filesystem::path folder;  // Absolute, and it exists.
  std::string subfolder;         // Of the repository, such as "vae". Usually empty.

  // The id as a user types it, with the subfolder.
  std::string full_id() const { return subfolder.empty() ? id : id + "/" + subfolder; }
};

// MODEL is a hub id with or without a subfolder, the address of a model's page, or a folder. A folder that
// exists wins over an id, and may have '@' or '=' in its name. Any other id without an owner belongs to
// sentence-transformers. Uses no network. Throws kInvalidArgument or kNotFound.
ModelSpec parse_model_spec(std::string_view text);

struct ModelFolder {
  std::filesystem::path path;  // Holds config.json and the rest, possibly as symbolic links.
  std::string commit;          // 40 hex digits. Empty if the spec named a folder.
  std::string warning;         // To be logged, if set: the folder serves, but may lack a file or not last.
};

struct FetchOptions {
  HubSettings settings = HubSettings::from_environment();
  ProgressCallback on_progress;  // Optional. Runs on the calling thread, and only if something is downloaded.
  std::stop_token stop;  // Ends a download within a second, with kCancelled; the next call resumes it.
  bool refresh = false;  // Ask the hub where the revision points now, and checksum what is cached.
};

// A diffusion pipeline stands for its autoencoder, and only that is fetched.
// Returns a folder spec as it is, and a fully cached model without touching the network. Otherwise downloads
// the files that serving needs and the cache lacks. Safe to call from several threads and processes at once.
// Throws kNotFound, kPermissionDenied (gated, or a bad token), kUnsupported (no safetensors), kUnavailable
// (offline, network), kResourceExhausted (disk), kDataLoss (checksum) or kCancelled.
ModelFolder fetch_model(const ModelSpec& spec, const FetchOptions& options = {});

}  // namespace fuseline
