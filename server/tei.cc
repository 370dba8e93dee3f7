#include "server/tei.h"

#include <algorithm>
#include <array>
#include <limits>

#include "server/escape.h"
#include "server/version.h"

namespace fuseline {
namespace {

std::string_view ability(TeiTask task) {
  constexpr std::array<std::string_view, 8> kAbilities = {
      "answer", "embed text", "make sparse vectors",   "give a vector for each token", "classify text",
      "rerank", "tokenize",   "embed or classify text"};
  return kAbilities.at(static_cast<size_t>(task));
}

// A reranker classifies too, and a sparse model gives dense vectors, but each yields to a model made for
// that.
bool is_stand_in(const ModelInfo& model, TeiTask task) {
  if (model.serves(Task::kEncodeImage)) return true;  // TEI has no kind of model to describe it as.
  return (task == TeiTask::kPredict && model.tasks.front() != Task::kClassify) ||
         (task == TeiTask::kEmbed && model.sparse);
}

}  // namespace

bool tei_fits(const ModelInfo& model, TeiTask task) {
  if (!model.takes_text) return task == TeiTask::kAny;
  switch (task) {
    case TeiTask::kEmbed:
      return model.serves(Task::kEmbed);
    case TeiTask::kEmbedSparse:
      return model.serves(Task::kEmbed) && model.sparse;
    case TeiTask::kEmbedAll:
      return model.serves(Task::kEmbed) && model.token_width > 0;
    case TeiTask::kPredict:
      return model.serves(Task::kClassify);
    case TeiTask::kRerank:
      return model.serves(Task::kRerank);
    case TeiTask::kEmbedOrPredict:
      return model.serves(Task::kEmbed) || model.serves(Task::kClassify);
    case TeiTask::kAny:
    case TeiTask::kTokenize:
      break;
  }
  return true;
}

const ModelInfo& tei_model(const Gateway& gateway, TeiTask task, std::string_view name) {
  if (const ModelInfo* named = gateway.find_model(name)) {
    if (!tei_fits(*named, task)) {
      fail(Code::kUnsupported, "{} cannot {}; this server has {}", named->name, ability(task),
           gateway.model_names());
    }
    return *named;
  }
  const ModelInfo* best = nullptr;
  int fitting = 0;
  for (const ModelInfo* model : gateway.models()) {
    if (!tei_fits(*model, task)) continue;
    ++fitting;
    if (best == nullptr || (is_stand_in(*best, task) && !is_stand_in(*model, task))) best = model;
  }
  if (best == nullptr) {
    fail(Code::kUnsupported, "no model here can {}; this server has {}", ability(task),
         gateway.model_names());
  }
  if (!name.empty() && fitting > 1) {
    fail(Code::kNotFound, "no model is called \"{}\"; this server has {}", abridged(name, 100),
         gateway.model_names());
  }
  return *best;
}

void check_client_batch(const Gateway& gateway, size_t inputs) {
  const size_t most = gateway.options().max_client_batch_size;
  if (most == 0 || inputs <= most) return;
  fail(Code::kInvalidArgument,
       "the call has {} inputs, but {} are allowed; split it, or raise --max-client-batch-size", inputs,
       most);
}

TeiError tei_error(Code code) {
  switch (code) {
    case Code::kInvalidArgument:
    case Code::kNotFound:
    case Code::kPermissionDenied:
      return TeiError::kValidation;
    case Code::kResourceExhausted:
      return TeiError::kOverloaded;
    case Code::kUnavailable:
      return TeiError::kUnhealthy;
    default:
      return TeiError::kBackend;
  }
}

TeiInfo tei_info(const Gateway& gateway, const ModelInfo& model) {
  const auto queue =
      static_cast<uint32_t>(std::min<int64_t>(model.max_queued_inputs, std::numeric_limits<int32_t>::max()));
  const auto batch = static_cast<uint32_t>(gateway.options().max_client_batch_size);
  std::string dtype(model.precision_name());
  if (dtype == "fp32") dtype = "float32";
  if (dtype == "fp16") dtype = "float16";
  if (dtype == "bf16") dtype = "bfloat16";
  return {.version = version(),
          .model_id = model.id.empty() ? model.name : model.id,
          .model_sha = model.commit,
          .model_dtype = dtype,
          .model_type = model.serves(Task::kEmbed)    ? TeiModelType::kEmbedding
                        : model.serves(Task::kRerank) ? TeiModelType::kReranker
                                                      : TeiModelType::kClassifier,
          .max_concurrent_requests = queue,
          .max_input_length = static_cast<uint32_t>(model.max_input_tokens),
          .max_batch_tokens = static_cast<uint32_t>(model.max_batch_tokens),
          .max_client_batch_size = batch == 0 ? queue : std::min(batch, queue),
          .tokenization_workers = static_cast<uint32_t>(gateway.engine().threads())};
}

int64_t count_characters(const Request& request) {
  int64_t count = 0;
  // A rerank's pairs share their query, which may be long enough that reading it for each would take hours.
  std::string_view query;
  int64_t query_count = 0;
  for (const CallInput& input : request.inputs) {
    if (const auto* one = std::get_if<TextInput>(&input)) count += count_code_points(one->text);
    if (const auto* pair = std::get_if<PairInput>(&input)) {
      if (pair->first.data() != query.data() || pair->first.size() != query.size()) {
        query = pair->first;
        query_count = count_code_points(query);
      }
      count += query_count + count_code_points(pair->second);
    }
    if (const auto* tokens = std::get_if<TokenInput>(&input)) count += std::ssize(tokens->ids);
  }
  return count;
}

int64_t count_tokens(const Reply& reply) {
  int64_t count = 0;
  for (const InputSummary& input : reply.inputs) count += input.tokens;
  return count;
}

std::vector<std::pair<std::string_view, std::string>> TeiCost::headers() const {
  const auto milliseconds = [](Duration time) { return std::to_string(time / std::chrono::milliseconds(1)); };
  return {{"x-compute-type", "gpu+optimized"},  // TEI says so on any device.
          {"x-compute-time", milliseconds(timings.total)},
          {"x-compute-characters", std::to_string(characters)},
          {"x-compute-tokens", std::to_string(tokens)},
          {"x-total-time", milliseconds(timings.total)},
          {"x-tokenization-time", milliseconds(timings.preprocess)},
          {"x-queue-time", milliseconds(timings.queue)},
          {"x-inference-time", milliseconds(timings.compute)}};
}

std::string_view tei_token_text(const TokenDetail& token, std::string_view input) {
  const bool placed =
      !token.special && token.end > 0 && token.begin <= token.end && token.end <= input.size();
  const std::string_view part = placed ? input.substr(token.begin, token.end - token.begin) : token.text;
  return valid_utf8_bytes(part) == part.size() ? part : "\xEF\xBF\xBD";
}

}  // namespace fuseline
