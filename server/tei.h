// What TEI's gRPC and HTTP protocols have in common. OpenAI's and Cohere's routes choose a model the same
// way.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/gateway.h"

namespace fuseline {

// What a call needs of its model.
enum class TeiTask : uint8_t {
  kAny,
  kEmbed,
  kEmbedSparse,
  kEmbedAll,
  kPredict,
  kRerank,
  kTokenize,
  kEmbedOrPredict
};

// Whether a call for `task` could go to the model. Only kAny fits one that reads no text.
bool tei_fits(const ModelInfo& model, TeiTask task);

// The model with that name or hub id; without a name, the first that fits. TEI takes no notice of names, so
// an unknown one passes where only one model fits, and otherwise throws kNotFound. Throws kUnsupported if the
// named model does not fit, or none does.
const ModelInfo& tei_model(const Gateway& gateway, TeiTask task, std::string_view name);

// Throws kInvalidArgument for more inputs than --max-client-batch-size.
void check_client_batch(const Gateway& gateway, size_t inputs);

// TEI's `error_type`. On gRPC these are INVALID_ARGUMENT, RESOURCE_EXHAUSTED, FAILED_PRECONDITION and
// UNAVAILABLE.
enum class TeiError : uint8_t { kValidation, kOverloaded, kBackend, kUnhealthy };
TeiError tei_error(Code code);

enum class TeiModelType : uint8_t { kEmbedding, kClassifier, kReranker };  // Numbered as on the wire.

// The fields of TEI's Info that have a value here.
struct TeiInfo {
  std::string_view version;
  std::string_view model_id;   // The hub id, or else the model's name.
  std::string_view model_sha;  // Empty for a folder.
  std::string model_dtype;     // "float16"
  TeiModelType model_type = TeiModelType::kEmbedding;
  uint32_t max_concurrent_requests = 0;
  uint32_t max_input_length = 0;
  uint32_t max_batch_tokens = 0;
  uint32_t max_client_batch_size = 0;
  uint32_t tokenization_workers = 0;
};
TeiInfo tei_info(const Gateway& gateway, const ModelInfo& model);

// TEI's `compute_chars` (code points, or token ids) and `compute_tokens`.
int64_t count_characters(const Request& request);
int64_t count_tokens(const Reply& reply);

struct TeiCost {
  int64_t characters = 0;
  int64_t tokens = 0;
  Timings timings;

  // x-compute-tokens, x-queue-time and the like.
  std::vector<std::pair<std::string_view, std::string>> headers() const;
};

// A token's `text`: what `input` has at its place, or the vocabulary's spelling if it has no place there.
// Valid UTF-8.
std::string_view tei_token_text(const TokenDetail& token, std::string_view input);

}  // namespace fuseline
