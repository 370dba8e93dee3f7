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

std::optional<CachedModel> ModelCache::find(std::string_view revision) const {
  std::string commit(revision);
  if (!is_commit(commit)) commit = trim(read_file(root_ / "refs" / revision).value_or(""));
  if (!is_commit(commit)) return std::nullopt;

  // transformers fetches file by file and stores no listing. Then the snapshot has to speak for itself.
  const std::optional<Listing> stored = read_listing(commit);
  const Listing listing = stored ? *stored : list_snapshot(commit);
  const fs::path folder = snapshot(commit);
  Selection selection;
  try {
    selection = select_files(id_, listing,
                             [&](const std::string& path) { return read_file(folder / path).value_or(""); });
  } catch (const Error&) {
    return std::nullopt;  // Missing or damaged: a download mends it, or says what is wrong at the source.
  }
  const auto is_here = [&](const std::string& path) {
    return size_of_file(folder / path) == listing.at(path).size;
  };
  if (!std::ranges::all_of(selection.paths, is_here)) return std::nullopt;
  if (stored) return CachedModel{.commit = commit};
  if (!selection.looks_whole) return std::nullopt;
  return CachedModel{.commit = commit, .unknown_file = find_unknown_file(commit, listing)};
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

std::string ModelCache::find_unknown_file(std::string_view commit, const Listing& present) const {
  // An image model's processor is all that it needs. A text model has settings in several optional files.
  if (present.contains("preprocessor_config.json") && !present.contains("tokenizer.json")) return {};
  std::vector<const char*> names = {"modules.json", "tokenizer.json", "tokenizer_config.json"};
  if (present.contains("modules.json")) {
    names.push_back("sentence_bert_config.json");
    names.push_back("config_sentence_transformers.json");
  }
  for (const char* name : names) {
    if (!present.contains(name) && !size_of_file(root_ / ".no_exist" / commit / name)) return name;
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
