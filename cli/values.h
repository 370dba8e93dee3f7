// The text of a setting to its value. Each throws kInvalidArgument, with a message that begins "must be".
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"

namespace fuseline {

std::string_view trimmed(std::string_view value);
// The trimmed parts between commas, empty ones too.
std::vector<std::string_view> split_list(std::string_view value);

int64_t parse_integer(std::string_view value, int64_t least, int64_t most);
// At least 1, with an optional unit: "512MiB", "512Mi", "2 GB". k, M and G are powers of 1000.
int64_t parse_bytes(std::string_view value, int64_t most);
// From 0 to 1.
double parse_fraction(std::string_view value);
// "2.5" or "2.5s", from 0 to a day.
Duration parse_seconds(std::string_view value);
// The value's place among `choices`, in any case.
size_t parse_choice(std::string_view value, std::initializer_list<std::string_view> choices);
bool parse_switch(std::string_view value);
// A key or a token: not empty, and fit for a header.
std::string parse_secret(std::string_view value);
// The same from a file, as any editor or shell saves it: with a byte-order mark, in UTF-16, with a line's
// end.
std::string read_secret(std::string_view path);
// Not empty, so that a shell's unset variable turns nothing off. A leading "~" is the home folder.
std::filesystem::path parse_path(std::string_view value);
// To lower case.
std::string parse_header_name(std::string_view value);
// "*", or origins with commas, to how browsers spell them: in lower case, with no slash at the end. May be
// empty.
std::vector<std::string> parse_origins(std::string_view value);

}  // namespace fuseline
