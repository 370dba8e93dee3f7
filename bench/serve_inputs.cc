#include "bench/serve_inputs.h"

#include <utf8_validity.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

#include "base/ascii.h"
#include "base/status.h"

namespace fuseline::driver {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostTexts = 4096;
constexpr size_t kMostImageBytes = size_t{1} << 30;

bool is_image(const fs::directory_entry& entry) {
  const std::string extension = ascii_lower(entry.path().extension().string());
  // macOS leaves a "._name.jpg" of metadata beside each file that it copies.
  return entry.is_regular_file() && !entry.path().filename().string().starts_with('.') &&
         (extension == ".jpg" || extension == ".jpeg" || extension == ".png" || extension == ".webp");
}

}  // namespace

std::vector<std::string> read_texts(const fs::path& file) {
  if (file.empty()) {
    return {"How do I reset a forgotten password?",
            "The ferry to the northern islands leaves at a quarter past six.",
            "cheap waterproof hiking boots, size 43",
            "Sourdough rises more slowly in a cold kitchen, and tastes better for it.",
            "Which planets can be seen without a telescope?",
            "Invoice 4471 was paid twice; please refund the second payment.",
            "A heron stood motionless at the edge of the reservoir.",
            "symptoms of a failing alternator"};
  }
  std::ifstream stream(file, std::ios::binary);
  if (!stream || fs::is_directory(file)) {
    fail(Code::kInvalidArgument, "cannot read --texts {}; name a file with a text a line", file.string());
  }
  std::vector<std::string> texts;
  std::string line;
  for (int number = 1; texts.size() < kMostTexts && std::getline(stream, line); ++number) {
    if (number == 1 && line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (!utf8_range::IsStructurallyValid(line)) {
      fail(Code::kInvalidArgument, "line {} of {} is not UTF-8; save the file as UTF-8", number,
           file.string());
    }
    if (!line.empty()) texts.push_back(line);
  }
  if (texts.empty()) fail(Code::kInvalidArgument, "--texts {} holds no text", file.string());
  return texts;
}

std::vector<std::string> read_images(const fs::path& folder) {
  std::error_code error;
  std::set<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (is_image(entry)) paths.insert(entry.path());
  }
  if (error) {
    fail(Code::kInvalidArgument, "cannot list --images {}: {}; name a folder", folder.string(),
         error.message());
  }
  if (paths.empty()) {
    fail(Code::kInvalidArgument, "--images {} holds no .jpg, .jpeg, .png or .webp file", folder.string());
  }

  std::vector<std::string> images;
  size_t bytes = 0;
  for (auto path = paths.begin(); path != paths.end() && bytes < kMostImageBytes; ++path) {
    std::ostringstream contents;
    if (!(contents << std::ifstream(*path, std::ios::binary).rdbuf())) {
      fail(Code::kInvalidArgument, "{} is empty or cannot be read", path->string());
    }
    bytes += images.emplace_back(std::move(contents).str()).size();
  }
  return images;
}

}  // namespace fuseline::driver
