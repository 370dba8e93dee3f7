// Arbitrary bytes, made safe for the place that they are shown in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace fuseline {

// The length of the longest prefix that is valid UTF-8.
size_t valid_utf8_bytes(std::string_view bytes);

int64_t count_code_points(std::string_view utf8);

// One line of valid UTF-8: control characters and invalid bytes become \xNN.
std::string printable(std::string_view bytes);

// `printable`, with "..." in place of the middle of whatever is longer than `max_bytes`.
std::string abridged(std::string_view bytes, size_t max_bytes);

// A JSON string, with its quotes. Invalid bytes become U+FFFD.
std::string json_string(std::string_view bytes);

// One word for a POSIX shell, quoted only if it has to be.
std::string shell_word(std::string_view word);

// A file of ASCII as it was before an editor saved it with a byte-order mark, in UTF-8 or UTF-16.
std::string without_byte_order_mark(std::string_view bytes);

}  // namespace fuseline
