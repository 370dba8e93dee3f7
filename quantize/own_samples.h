// Reads what `--calibration` names: a file, or a folder with files at any depth.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "quantize/tables.h"

namespace fuseline {

// Each is in an order that looks random, but depends on the files' names alone.
struct SampleFiles {
  std::vector<std::filesystem::path> texts;
  std::vector<std::filesystem::path> images;
};

// Goes by extensions, but a single file that is no image holds texts. Throws kNotFound.
SampleFiles find_sample_files(const std::filesystem::path& path);

// Its first `most` bytes. Throws kNotFound.
std::string read_start(const std::filesystem::path& file, size_t most);

// The texts in a file's first 16 MiB, in UTF-8, UTF-16 or else Windows-1252: a text a line, or by its
// extension, the rows of CSV, TSV, JSON or JSON Lines. Of rows it takes the column with the most words, and
// as queries the one with the next most, if that holds phrases too. Throws kNotFound or kDataLoss.
std::vector<SampleText> read_sample_texts(const std::filesystem::path& file, const Warn& warn);

}  // namespace fuseline
