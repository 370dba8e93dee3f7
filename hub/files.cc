#include "hub/files.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <random>
#include <thread>
#include <utility>

#include "base/status.h"

namespace fuseline::hub {
namespace {

std::error_code last_error() { return {errno, std::generic_category()}; }

fs::path home_folder() {
  if (const char* home = std::getenv("HOME"); home != nullptr && *home != '\0') return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> buffer{};
  getpwuid_r(getuid(), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? found->pw_dir : "/";
}

bool is_same_file(int descriptor, const fs::path& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(descriptor, &opened) == 0 && stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino;
}

}  // namespace

fs::path expand_home(std::string_view path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  return home_folder() += path.substr(1);
}

std::optional<uint64_t> size_of_file(const fs::path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  return error ? std::nullopt : std::optional(size);
}

std::optional<std::string> read_file(const fs::path& path) {
  std::ifstream in(path, std::ios::binary);
  std::string content;
  std::array<char, 16384> buffer{};
  while (in.read(buffer.data(), buffer.size()) || in.gcount() > 0) content.append(buffer.data(), in.gcount());
  if (!in.eof()) return std::nullopt;
  return content;
}

void fail_to_write(const fs::path& path, std::error_code error) {
  const int number = error.value();
  if (number == ENOSPC || number == EDQUOT || number == EFBIG) {
    fail(Code::kResourceExhausted,
         "cannot write {}: {}; free some space, or set HF_HUB_CACHE to a larger disk", path.string(),
         error.message());
  }
  const bool denied = number == EACCES || number == EPERM || number == EROFS;
  fail(denied ? Code::kPermissionDenied : Code::kUnavailable,
       "cannot write {}: {}; set HF_HUB_CACHE to a folder that you can write to", path.string(),
       error.message());
}

void throw_if_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) fail(Code::kCancelled, "the download was stopped; the next start resumes it");
}

fs::path temporary_beside(const fs::path& path) {
  std::random_device random;
  return path.parent_path() / text(".{:08x}{:08x}.tmp", random(), random());
}

void create_parents(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) fail_to_write(path.parent_path(), error);
}

void move_file(const fs::path& from, const fs::path& to) {
  create_parents(to);
  std::error_code error;
  fs::rename(from, to, error);
  if (error) fail_to_write(to, error);
}

void write_atomically(const fs::path& path, std::string_view content) {
  const fs::path temporary = temporary_beside(path);
  try {
    WritableFile file(temporary);
    file.write_at(0, content);
    file.sync();
    move_file(temporary, path);
  } catch (const Error&) {
    unlink(temporary.c_str());
    throw;
  }
}

WritableFile::WritableFile(fs::path path) : path_(std::move(path)) {
  create_parents(path_);
  descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_to_write(path_, last_error());
}

WritableFile::~WritableFile() { close(descriptor_); }

void WritableFile::write_at(uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_to_write(path_, last_error());
    bytes.remove_prefix(written);
    offset += written;
  }
}

void WritableFile::sync() {
  // EINVAL: the file system has no such operation.
  if (fdatasync(descriptor_) != 0 && errno != EINVAL) fail_to_write(path_, last_error());
}

FileLock::FileLock(const fs::path& path, const std::stop_token& stop) {
  for (;;) {
    const int descriptor = file_.emplace(path).descriptor();
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0) {
      // Python's filelock may remove the file as it lets go, which leaves a lock on nothing.
      if (is_same_file(descriptor, path)) return;
    } else if (errno != EWOULDBLOCK && errno != EINTR) {
      return;  // No locks on this file system. Checksums still keep a wrong file out of the cache.
    }
    throw_if_stopped(stop);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

}  // namespace fuseline::hub
