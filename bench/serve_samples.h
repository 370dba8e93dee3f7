// The load generator's inputs, cut to length and with their tokens counted.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bench/serve.h"

namespace fuseline::driver {

inline constexpr std::string_view kQuery = "what is happening in this scene";  // For a reranker.

struct Sample {
  std::string bytes;         // A text or an image file.
  int64_t tokens = 0;        // 0 if they are not counted.
  std::vector<int32_t> ids;  // Of a text whose tokens are counted.
};

struct SplitText {
  std::vector<int32_t> ids;
  std::vector<size_t> ends;  // Where each of the text's own tokens ends, in bytes.
};

// A tokenizer, here or in the server.
struct Splitter {
  std::string model;
  int max_tokens = 0;
  bool reranks = false;  // The model reads `kQuery` with each text.
  std::function<std::vector<SplitText>(std::span<const std::string> texts, bool with_query)> split;
};

// That of --tokenizer, if it was given. `max_tokens` is the server's limit, or 0 if that is not known.
std::optional<Splitter> local_splitter(const ServeBenchOptions& options, int max_tokens = 0,
                                       bool reranks = false);

// Throws kInvalidArgument for --images, or for --tokens with no splitter.
std::vector<Sample> text_samples(const ServeBenchOptions& options, const std::optional<Splitter>& splitter);
std::vector<Sample> image_samples(const ServeBenchOptions& options, int64_t tokens_each);

}  // namespace fuseline::driver
