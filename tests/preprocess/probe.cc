// Runs the library on each frame of standard input, and answers with frames; see preprocess_probe.py.
// A frame is a 32-bit length and that many bytes. An answer is three: an error message, numbers and data.
#include <cstdio>
#include <cstring>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/status.h"
#include "preprocess/image_reader.h"
#include "preprocess/text_stream.h"
#include "preprocess/tokenizer.h"

namespace fuseline {
namespace {

using Flags = std::map<std::string, std::string>;

// A vector, so that a sanitizer sees a read one byte past the end.
std::optional<std::vector<char>> read_frame() {
  uint32_t size = 0;
  if (std::fread(&size, sizeof size, 1, stdin) != 1) return std::nullopt;
  std::vector<char> bytes(size);
  if (size > 0 && std::fread(bytes.data(), size, 1, stdin) != 1) return std::nullopt;
  return bytes;
}

std::string_view view(const std::vector<char>& bytes) { return {bytes.data(), bytes.size()}; }

void write_frame(const void* data, size_t bytes) {
  const auto size = static_cast<uint32_t>(bytes);
  std::fwrite(&size, sizeof size, 1, stdout);
  if (size > 0) std::fwrite(data, size, 1, stdout);
}

void answer(std::string_view error, const std::vector<int64_t>& numbers, std::string_view data) {
  write_frame(error.data(), error.size());
  write_frame(numbers.data(), numbers.size() * sizeof(int64_t));
  write_frame(data.data(), data.size());
}

void answer_failure() {
  const Status status = current_status();
  answer(text("{}: {}", code_name(status.code), status.message), {}, {});
}

void decode_images(const Flags& flags) {
  ImageLimits limits;
  if (flags.contains("max_pixels")) limits.max_pixels = std::stoll(flags.at("max_pixels"));
  while (const auto file = read_frame()) {
    try {
      if (flags.contains("plain_jpeg")) {
        answer({}, {}, open_image(view(*file), limits)->plain_jpeg());
        continue;
      }
      const Image image = decode_image(view(*file), limits);
      answer({}, {image.height, image.width},
             {reinterpret_cast<const char*>(image.pixels.get()), image.bytes()});
    } catch (...) {
      answer_failure();
    }
  }
}

// The numbers are `truncated` and `full_length`, then six a token. The data is the spellings.
void answer_encoding(const Encoding& encoding) {
  std::vector<int64_t> numbers = {encoding.truncated ? 1 : 0, static_cast<int64_t>(encoding.full_length)};
  std::string spellings;
  for (size_t i = 0; i < encoding.ids.size(); ++i) {
    const TokenDetail& detail = encoding.details.at(i);
    numbers.insert(numbers.end(), {encoding.ids[i], encoding.type_ids.at(i), detail.begin, detail.end,
                                   detail.special ? 1 : 0, detail.word});
    spellings += detail.text;
  }
  answer({}, numbers, spellings);
}

// One id at a time. The numbers are the pieces' sizes.
void answer_in_pieces(const Tokenizer& tokenizer, const std::vector<int32_t>& ids) {
  TextStream stream(tokenizer);
  std::vector<int64_t> sizes;
  std::string joined;
  for (const int32_t& id : ids) {
    const std::string piece = stream.add({&id, 1}, &id == &ids.back());
    sizes.push_back(std::ssize(piece));
    joined += piece;
  }
  answer({}, sizes, joined);
}

// Each frame is 32-bit ids.
void decode_ids(const Tokenizer& tokenizer, const Flags& flags) {
  while (const auto frame = read_frame()) {
    std::vector<int32_t> ids(frame->size() / sizeof(int32_t));
    if (!ids.empty()) std::memcpy(ids.data(), frame->data(), ids.size() * sizeof(int32_t));
    std::vector<std::string_view> spellings;
    spellings.reserve(ids.size());
    for (const int32_t id : ids) spellings.push_back(tokenizer.token_text(id));
    const std::string& how = flags.at("decode");
    if (how == "stream") {
      answer_in_pieces(tokenizer, ids);
      continue;
    }
    answer({}, {}, how == "join" ? tokenizer.join(spellings) : tokenizer.decode(ids, how == "skip_special"));
  }
}

void describe(const Tokenizer& tokenizer) {
  const auto& [start, end, pad, unknown, mask] = tokenizer.special_ids();
  answer({},
         {start.value_or(-1), end.value_or(-1), pad.value_or(-1), unknown.value_or(-1), mask.value_or(-1),
          tokenizer.vocabulary_size(), tokenizer.uses_type_ids() ? 1 : 0, tokenizer.marks_subwords() ? 1 : 0},
         {});
}

void encode_texts(const Tokenizer& tokenizer, const Flags& flags) {
  EncodeOptions options{.side = flags.contains("left") ? TruncationSide::kLeft : tokenizer.truncation_side(),
                        .count_all = flags.contains("count_all"),
                        .add_special_tokens = !flags.contains("bare")};
  if (flags.contains("max_tokens")) options.max_tokens = std::stoul(flags.at("max_tokens"));
  while (const auto first = read_frame()) {
    const auto second = flags.contains("pairs") ? read_frame() : std::nullopt;
    const auto encode = [&](bool details) {
      options.details = details;
      return second ? tokenizer.encode_pair(view(*first), view(*second), options)
                    : tokenizer.encode(view(*first), options);
    };
    if (flags.contains("ids_only")) {
      const std::vector<int32_t> ids = encode(false).ids;
      answer({}, {ids.begin(), ids.end()}, {});
      continue;
    }
    const Encoding encoding = encode(true);
    if (encode(false).ids != encoding.ids) fail(Code::kInternal, "asking for details changed the ids");
    answer_encoding(encoding);
  }
}

void use_tokenizer(const Flags& flags) {
  const Tokenizer tokenizer = Tokenizer::from_folder(flags.at("folder"), flags.contains("lower_case"));
  if (flags.contains("describe")) {
    describe(tokenizer);
  } else if (flags.contains("decode")) {
    decode_ids(tokenizer, flags);
  } else {
    encode_texts(tokenizer, flags);
  }
}

}  // namespace
}  // namespace fuseline

// Arguments are NAME=VALUE. With a folder the frames are texts, and without one, images.
int main(int argc, char** argv) {
  try {
    fuseline::Flags flags;
    for (const std::string argument : std::span(argv, static_cast<size_t>(argc)).subspan(1)) {
      const size_t equals = argument.find('=');
      flags[argument.substr(0, equals)] = argument.substr(equals + 1);
    }
    if (flags.contains("folder")) {
      fuseline::use_tokenizer(flags);
    } else {
      fuseline::decode_images(flags);
    }
  } catch (...) {
    fuseline::answer_failure();
  }
  return 0;
}
