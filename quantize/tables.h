// Finds the texts in a table that nobody has described.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "quantize/built_in.h"

namespace fuseline {

using Warn = std::function<void(std::string_view)>;

// Rows of fields. A row may end early.
using Table = std::vector<std::vector<std::string>>;

// Each takes UTF-8, with any kind of line ends.
Table table_of_lines(std::string_view content);
// Separated by whichever of tab, semicolon and comma the first line suggests. A header is left out.
Table delimited_table(std::string_view content);
// In these two a row is a string, a list or an object, and they throw kDataLoss if none can be read. The
// first skips a line that is not JSON. The second takes a list of rows, an object around one, or an object of
// columns.
Table json_lines_table(std::string_view content, const std::string& file, const Warn& warn);
Table json_table(std::string_view content, const std::string& file, const Warn& warn);

// See `read_sample_texts`. Blank rows are left out.
std::vector<SampleText> texts_of(const Table& table);

}  // namespace fuseline
