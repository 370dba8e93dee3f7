// What a call brings to the engine and what it gets back, in no protocol's terms.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/clock.h"
#include "base/status.h"
#include "engine/info.h"
#include "engine/vector_format.h"
#include "preprocess/tokenizer.h"
#include "scheduler/job.h"

namespace fuseline {

struct TextInput {
  std::string_view text;  // The engine checks that it is UTF-8.
};

struct PairInput {
  std::string_view first;
  std::string_view second;
};

// Taken as they are: no prompt and no special token is added.
struct TokenInput {
  std::span<const int32_t> ids;
  std::span<const int32_t> type_ids;  // As many, or empty for all 0.
};

struct ImageInput {
  std::string_view bytes;  // A JPEG, PNG or WebP file.
};

// What the model's image processor makes of an image, taken as it is.
struct PixelInput {
  std::span<const float> values;  // [3, height, width]
  int64_t width = 0;              // The engine checks that both are the model's.
  int64_t height = 0;
};

// What an autoencoder makes of an image: [channels, height, width], as floats or as the bytes of `type`.
struct LatentInput {
  int64_t channels = 0;  // 0 for the model's.
  int64_t height = 0;
  int64_t width = 0;
  std::string_view bytes;  // Little-endian, with any alignment.
  DType type = DType::kF32;
};

// The first alternative stands for an input that the caller left unset, which is refused with its index.
using CallInput =
    std::variant<std::monostate, TextInput, PairInput, TokenInput, ImageInput, PixelInput, LatentInput>;

inline bool is_image(const CallInput& input) {
  return std::holds_alternative<ImageInput>(input) || std::holds_alternative<PixelInput>(input);
}

// Every view must stay valid until the call's callback starts.
struct Request {
  std::string_view model;  // A name or a hub id. May be empty where one model fits the task.
  std::vector<CallInput> inputs;
  CallerId caller = 0;
  TimePoint deadline = kNoDeadline;
  bool truncate = true;                // Otherwise an input past the model's limit fails the call.
  std::optional<TruncationSide> side;  // Absent: as the model's tokenizer says.
  // One of `ModelInfo::prompts`, put before each text. Absent: the model's default prompt, if it has one.
  // Empty: no prompt.
  std::optional<std::string_view> prompt_name;
  std::optional<std::string_view> prompt;  // A prompt's own text, in place of a name.
};

enum class EmbedOutput : uint8_t {
  kDense,   // A vector an input.
  kSparse,  // Its values that are not 0. Needs `ModelInfo::sparse`.
  kTokens,  // A vector a token, before pooling. Needs `ModelInfo::token_width`.
};

struct EmbedOptions {
  std::optional<bool> normalize;      // Absent: `ModelInfo::normalizes`, but false for tokens.
  std::optional<int> dimensions;      // Cut each vector to this many values, before it is normalised.
  std::optional<EmbedOutput> output;  // Absent: sparse if the model is, and otherwise dense.
  // What the caller will give to `pack_vectors`, so that one that cannot hold the output is refused at once.
  VectorFormat format = VectorFormat::kF32;
};

// Every input must be a pair: a query, and a text that may answer it.
struct RerankOptions {
  int top_n = 0;            // How many of the best to return; 0 for all.
  bool raw_scores = false;  // Logits, rather than their sigmoid.
};

struct ClassifyOptions {
  int top_k = 0;            // How many classes to return for each input; 0 for all.
  bool raw_scores = false;  // Logits, rather than their softmax or sigmoid.
};

// Every input must be one text.
struct TagOptions {
  bool token_logits = false;  // Fill `Tagging::logits`.
};

class GenerationFeed;

struct GenerateOptions {
  int max_new_tokens = 0;                // 0 for `ModelInfo::default_new_tokens`.
  std::shared_ptr<GenerationFeed> feed;  // For a stream: a new one, to take pieces from while the call runs.
};

// Every input must be an `ImageInput`.
struct EncodeImageOptions {
  bool scaled = true;       // By the model's factors, as a diffusion model takes them.
  bool deviations = false;  // Fill `Latents::deviations`.
};

enum class ImageFormat : uint8_t { kPng, kJpeg, kRgb };

// Every input must be a `LatentInput`.
struct DecodeLatentsOptions {
  bool scaled = true;
  ImageFormat format = ImageFormat::kPng;
  int jpeg_quality = 90;
};

struct TokenizeOptions {
  bool add_special_tokens = true;
};

// Every input must be token ids.
struct DecodeOptions {
  bool skip_special_tokens = true;
};

// A call's parts can overlap, so the three need not add up to the total.
struct Timings {
  Duration preprocess{};  // From admission until its last input was tokenised or decoded.
  Duration queue{};       // From its first input being ready until a device took one.
  Duration compute{};     // From then until its last batch ended.
  Duration total{};
};

struct InputSummary {
  int tokens = 0;  // What ran: with the prompt and special tokens, or an image's patches and class token.
  bool truncated = false;
};

// Unless `status` is ok, only `model` and `timings` count. Every number in a result is finite.
struct Reply {
  Status status;
  const ModelInfo* model =
      nullptr;  // Null if the call named none that is loaded. Lives as long as the engine.
  std::vector<InputSummary> inputs;
  Timings timings;
};

struct EmbedReply : Reply {
  EmbedOutput output = EmbedOutput::kDense;
  int width = 0;                               // Of a vector, with the zeros of a sparse one.
  std::vector<float> vectors;                  // Dense: [inputs, width].
  std::vector<std::vector<float>> ragged;      // For each input, [tokens, width] or its sparse values.
  std::vector<std::vector<uint32_t>> indices;  // The places of those sparse values, ascending.

  // One input's, whatever the output.
  std::span<const float> values(size_t input) const {
    return output == EmbedOutput::kDense ? std::span(vectors).subspan(input * width, width) : ragged[input];
  }
};

struct Prediction {
  int index = 0;  // Into `ModelInfo::labels`, or for a rank into `Request::inputs`.
  float score = 0;
};

struct RerankReply : Reply {
  std::vector<Prediction> ranks;  // The best first, and the lower index among equals.
};

struct ClassifyReply : Reply {
  int classes = 0;                      // For each input: `top_k`, or the number of labels if that is less.
  std::vector<Prediction> predictions;  // [inputs, classes], each row ordered as ranks are.
};

// A range [begin, end) of a text.
struct TextSpan {
  uint32_t begin = 0;
  uint32_t end = 0;
};

struct Entity {
  std::string_view label;  // Without its "B-" or "I-". Lives as long as the engine.
  float score = 0;
  TextSpan bytes;
  TextSpan code_points;
};

struct Tagging {
  std::vector<Entity> entities;  // In the order of the text.
  std::vector<float> logits;     // [tokens, labels], if asked for.
};

struct TagReply : Reply {
  std::vector<Tagging> taggings;  // One an input.
};

enum class FinishReason : uint8_t { kNone, kStop, kLength };

// What was made for one input, or a piece of that.
struct Generation {
  int index = 0;             // Into `Request::inputs`.
  std::vector<int32_t> ids;  // With the end token.
  std::string text;          // Valid UTF-8.
  FinishReason finish = FinishReason::kNone;
  // With `finish`: the tokens of all its pieces, and what it was made from.
  int new_tokens = 0;
  InputSummary input;
};

struct GenerateReply : Reply {
  std::vector<Generation> outputs;  // One an input; or with a feed, all that was not taken from it.
};

struct Latents {
  int height = 0;
  int width = 0;
  std::vector<float> means;       // [channels, height, width]
  std::vector<float> deviations;  // The same, if asked for.
};

struct EncodeImageReply : Reply {
  std::vector<Latents> latents;  // One an input.
};

struct DecodedImage {
  int width = 0;
  int height = 0;
  std::string bytes;  // In the format that was asked for.
};

struct DecodeLatentsReply : Reply {
  std::vector<DecodedImage> images;  // One an input.
};

struct TokenizeReply : Reply {
  // One an input, with details. Offsets are bytes of the caller's own text; a prompt's tokens have 0 for
  // both. With `Request::truncate` these are the tokens that the model would see, and without it all of them.
  std::vector<Encoding> encodings;
};

struct DecodeReply : Reply {
  std::vector<std::string> texts;  // One an input; valid UTF-8.
};

// Runs exactly once, for refusals too, on any thread, and possibly before the call returns. It must not throw
// or block: the thread is usually the one that feeds a device.
template <typename ReplyType>
using Callback = std::function<void(ReplyType&&)>;

}  // namespace fuseline
