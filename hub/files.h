// File operations that survive a crash, a full disk and other processes. Failures throw.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <system_error>

namespace fuseline::hub {

namespace fs = std::filesystem;

// Replaces a leading "~" with the user's home folder.
fs::path expand_home(std::string_view path);

// Both follow links, and give nothing for a file that is absent or unreadable.
std::optional<std::string> read_file(const fs::path& path);
std::optional<uint64_t> size_of_file(const fs::path& path);

// Throws the code and the advice that suit `error`.
[[noreturn]] void fail_to_write(const fs::path& path, std::error_code error);
void throw_if_stopped(const std::stop_token& stop);

// A name beside `path` that no other thread, process or host uses.
fs::path temporary_beside(const fs::path& path);
void create_parents(const fs::path& path);
void move_file(const fs::path& from, const fs::path& to);
void write_atomically(const fs::path& path, std::string_view content);

// Open for writing, and created along with its folders if absent. Existing content is kept.
class WritableFile {
 public:
  explicit WritableFile(fs::path path);
  ~WritableFile();
  WritableFile(const WritableFile&) = delete;
  WritableFile& operator=(const WritableFile&) = delete;

  void write_at(uint64_t offset, std::string_view bytes);
  void sync();
  int descriptor() const { return descriptor_; }

 private:
  fs::path path_;
  int descriptor_ = -1;
};

// An exclusive flock(2), as huggingface_hub takes. It excludes threads too, and dies with its process.
class FileLock {
 public:
  FileLock(const fs::path& path, const std::stop_token& stop);

 private:
  std::optional<WritableFile> file_;
};

}  // namespace fuseline::hub
