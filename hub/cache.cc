#include "hub/cache.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/status.h"
#include "hub/selection.h"
#include "hub/text.h"

namespace fuseline::hub {

ModelCache::ModelCache(const fs::path& cache, std::string_view id) : id_(id) {
  std::string name = "models";
  for (const std::string_view part : split(id, '/')) name.append("--").append(part);
  root_ = cache / name;
  locks_ = cache / ".locks" / name;
}

fs::path ModelCache::folder_of(const CachedModel& model) const {
  return (snapshot(model.commit) / model.folder / "config.json").parent_path();
}

std::optional<CachedModel> ModelCache::find(std::string_view revision, std::string_view subfolder) const {
  std::string commit(revision);
  if (!is_commit(commit)) commit = trim(read_file(root_ / "refs" / revision).value_or(""));
  if (!is_commit(commit)) return std::nullopt;

  // transformers fetches file by file and stores no listing. Then the snapshot has to speak for itself.
  const std::optional<Listing> stored = read_listing(commit);
  const Listing listing = stored ? *stored : list_snapshot(commit);
  const fs::path folder = snapshot(commit);
  Selection selection;
  try {
    selection = select_files(id_, subfolder, listing,
                             [&](const std::string& path) { return read_file(folder / path).value_or(""); });
  } catch (const Error&) {
    return std::nullopt;  // Missing or damaged: a download mends it, or says what is wrong at the source.
  }
  const auto is_here = [&](const std::string& path) {
    return size_of_file(folder / path) == listing.at(path).size;
  };
  CachedModel model{.commit = commit, .folder = selection.folder};
  for (const std::string& path : selection.paths) {
    if (is_here(path)) continue;
    if (path != selection.optional_path) return std::nullopt;
    model.unknown_file = path;
  }
  if (stored) return model;
  if (!selection.looks_whole) return std::nullopt;
  const auto is_diffusers = [](const std::string& path) { return contains(path, "diffusion_pytorch_model"); };
  if (std::ranges::none_of(selection.paths, is_diffusers))
    model.unknown_file = find_unknown_file(commit, model.folder, listing);
  return model;
}

bool ModelCache::is_writable() const {
  return std::ranges::all_of(std::array{root_, root_ / "blobs", locks_}, [](fs::path folder) {
    while (access(folder.c_str(), F_OK) != 0 && folder.has_relative_path()) folder = folder.parent_path();
    return access(folder.c_str(), W_OK | X_OK) == 0;
  });
}

void ModelCache::borrow_blobs(const ModelCache& other) const {
  std::error_code error;
  for (fs::directory_iterator it(other.root_ / "blobs", error), end; !error && it != end;
       it.increment(error)) {
    if (it->path().has_extension()) continue;  // Still arriving, or a lock.
    const fs::path link = root_ / "blobs" / it->path().filename();
    create_parents(link);
    std::error_code already_there;
    fs::create_symlink(it->path(), link, already_there);
  }
}

Listing ModelCache::list_snapshot(std::string_view commit) const {
  const fs::path folder = snapshot(commit);
  Listing listing;
  std::error_code error;
  for (fs::recursive_directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    if (const auto size = size_of_file(it->path())) {
      listing[it->path().lexically_relative(folder).string()] = {.size = *size};
    }
  }
  return listing;
}

std::string ModelCache::find_unknown_file(std::string_view commit, const std::string& folder,
                                          const Listing& present) const {
  const auto has = [&](const char* name) { return present.contains(folder + name); };
  // An image model's processor is all that it needs. A text model has settings in several optional files.
  if (has("preprocessor_config.json") && !has("tokenizer.json")) return {};
  std::vector<const char*> names = {"modules.json", "tokenizer.json", "tokenizer_config.json"};
  if (has("modules.json")) {
    names.push_back("sentence_bert_config.json");
    names.push_back("config_sentence_transformers.json");
  }
  for (const char* name : names) {
    if (!has(name) && !size_of_file(root_ / ".no_exist" / commit / folder / name)) return folder + name;
  }
  return {};
}

std::optional<Listing> ModelCache::read_listing(std::string_view commit) const {
  return parse_stored_listing(read_file(listing_path(commit)).value_or(""));
}

void ModelCache::write_listing(std::string_view commit, const Listing& listing) const {
  const std::string stored = format_stored_listing(listing);
  if (read_file(listing_path(commit)) != stored) write_atomically(listing_path(commit), stored);
}

void ModelCache::write_ref(std::string_view revision, std::string_view commit) const {
  const fs::path ref = root_ / "refs" / revision;
  if (revision != commit && read_file(ref) != commit) write_atomically(ref, commit);
}

void ModelCache::link(std::string_view commit, std::string_view path, const RemoteFile& file) const {
  const fs::path target = snapshot(commit) / path;
  // Made among the blobs, where one that a crash leaves behind harms no reader of the snapshot.
  const fs::path temporary = temporary_beside(blob(file));
  std::error_code error;
  fs::create_symlink(blob(file).lexically_relative(target.parent_path()), temporary, error);
  // On a file system without links, such as exFAT or an SMB share, the snapshot holds the file itself.
  move_file(error ? blob(file) : temporary, target);
}

}  // namespace fuseline::hub
