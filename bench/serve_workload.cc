#include "bench/serve_workload.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/status.h"
#include "bench/serve_inputs.h"
#include "fuseline/v1/inference.pb.h"

namespace fuseline {
namespace {

constexpr size_t kTextsOfOneLength = 256;
constexpr size_t kTextsATokenize = 32;
constexpr int kTopLabels = 5;
constexpr std::string_view kQuery = "what is happening in this scene";  // For a reranker.

struct Sample {
  v1::Input input;
  int64_t tokens = 0;
};

std::string method_path(std::string_view name) { return text("/fuseline.v1.Inference/{}", name); }

bool takes(const v1::Model& model, v1::Modality modality) {
  return std::ranges::count(model.modalities(), modality) > 0;
}

std::string_view flags_for(const v1::Model& model) {
  if (!takes(model, v1::MODALITY_IMAGE)) return "--texts";
  return takes(model, v1::MODALITY_TEXT) ? "--texts or --images" : "--images";
}

v1::Task main_task(const v1::Model& model) {
  return model.tasks().empty() ? v1::TASK_UNSPECIFIED : model.tasks(0);
}

// What the model reads for a text.
v1::Input as_read(const std::string& text, const v1::Model& model) {
  v1::Input input;
  if (main_task(model) == v1::TASK_RERANK) {
    input.mutable_pair()->set_first(kQuery);
    input.mutable_pair()->set_second(text);
  } else {
    input.set_text(text);
  }
  return input;
}

v1::Input as_text(const std::string& text, const v1::Model& /*model*/) {
  v1::Input input;
  input.set_text(text);
  return input;
}

v1::Model choose_model(const ServeBenchOptions& options, Connection& server) {
  v1::ListModelsResponse list;
  server.call(method_path("ListModels"), to_buffer(""), list);
  const v1::Modality modality = options.images.empty() ? v1::MODALITY_TEXT : v1::MODALITY_IMAGE;
  std::vector<const v1::Model*> fitting;
  std::string served;
  for (const v1::Model& model : list.models()) {
    const bool fits = takes(model, modality);
    if (fits && options.model == model.name()) return model;
    if (fits && (options.model.empty() || options.model == model.id())) fitting.push_back(&model);
    served += text("{}{} ({})", served.empty() ? "" : ", ", model.name(), flags_for(model));
  }
  if (fitting.size() == 1) return *fitting.front();
  fail(Code::kInvalidArgument, "{} has {} model{} that takes {}; its choices for --model are {}",
       options.target, fitting.empty() ? "no" : "more than one",
       options.model.empty() ? "" : text(" \"{}\"", options.model),
       options.images.empty() ? "texts" : "images", served);
}

std::vector<v1::Tokenization> tokenize_all(std::span<const std::string> texts, decltype(as_read) as_input,
                                           const v1::Model& model, Connection& server) {
  std::vector<v1::Tokenization> all;
  while (all.size() < texts.size()) {
    v1::TokenizeRequest request;
    request.set_model(model.name());
    request.set_truncation(v1::TRUNCATION_RIGHT);
    for (const std::string& one :
         texts.subspan(all.size(), std::min(kTextsATokenize, texts.size() - all.size())))
      *request.add_inputs() = as_input(one, model);
    v1::TokenizeResponse reply;
    server.call(method_path("Tokenize"), to_buffer(request.SerializeAsString()), reply);
    if (reply.tokenizations_size() != request.inputs_size()) {
      fail(Code::kDataLoss, "Tokenize gave {} results for {} texts", reply.tokenizations_size(),
           request.inputs_size());
    }
    for (v1::Tokenization& one : *reply.mutable_tokenizations()) all.push_back(std::move(one));
  }
  return all;
}

// Joins lines, and cuts the last at a token's end. Special tokens, a prompt's and a query's count towards
// `tokens`.
std::vector<std::string> fit_texts(const std::vector<std::string>& lines, int tokens, const v1::Model& model,
                                   Connection& server) {
  const std::vector<v1::Tokenization> split = tokenize_all(lines, as_text, model, server);
  const auto is_added = [](const v1::Token& token) { return token.end_byte() == 0; };
  const int added = tokenize_all(std::array{std::string()}, as_read, model, server).front().tokens_size();
  if (tokens <= added || std::cmp_greater(tokens, model.max_input_tokens())) {
    fail(Code::kInvalidArgument, "--tokens is {}, but must be from {} to {} for {}", tokens, added + 1,
         model.max_input_tokens(), model.name());
  }
  if (std::ranges::all_of(split,
                          [&](const auto& line) { return std::ranges::all_of(line.tokens(), is_added); })) {
    fail(Code::kInvalidArgument, "the texts have no tokens to join");
  }

  std::vector<std::string> texts(kTextsOfOneLength);
  size_t line = 0;
  for (std::string& joined : texts) {
    for (int64_t wanted = tokens - added; wanted > 0; line = (line + 1) % lines.size()) {
      size_t end = 0;
      for (const v1::Token& token : split[line].tokens()) {
        if (is_added(token) || wanted == 0) continue;
        end = token.end_byte();
        --wanted;
      }
      joined.append(joined.empty() ? "" : " ").append(lines[line], 0, end);
    }
  }
  return texts;
}

std::vector<Sample> text_samples(const ServeBenchOptions& options, const v1::Model& model,
                                 Connection& server) {
  std::vector<std::string> texts = read_texts(options.texts);
  if (options.tokens > 0) texts = fit_texts(texts, options.tokens, model, server);
  // Counted after joining, so that the figures hold even where a cut changes the tokens.
  const std::vector<v1::Tokenization> split = tokenize_all(texts, as_read, model, server);
  std::vector<Sample> samples(texts.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    samples[i].input.set_text(std::move(texts[i]));
    samples[i].tokens = split[i].tokens_size();
  }
  return samples;
}

std::vector<Sample> image_samples(const ServeBenchOptions& options, const v1::Model& model) {
  std::vector<Sample> samples;
  for (std::string& file : read_images(options.images)) {
    samples.push_back({.tokens = model.image_tokens()});
    samples.back().input.set_image(std::move(file));
  }
  return samples;
}

template <typename Message>
void add_input(const v1::Input& input, Message& request) {
  *request.add_inputs() = input;
}
void add_input(const v1::Input& input, v1::RerankRequest& request) { request.add_texts(input.text()); }

// As many calls as use every sample, the last wrapping round to the first. `options` has no inputs.
template <typename Message>
std::vector<Payload> pack(Message options, const v1::Model& model, const std::vector<Sample>& samples,
                          int inputs) {
  options.set_model(model.name());
  std::vector<Payload> payloads;
  for (size_t next = 0; next < samples.size();) {
    Payload& payload = payloads.emplace_back();
    Message request = options;
    for (size_t bytes = 0; payload.inputs < inputs; ++payload.inputs, ++next) {
      const Sample& sample = samples[next % samples.size()];
      bytes += sample.input.ByteSizeLong() + 8;  // With its tag and length.
      if (bytes > INT32_MAX) fail(Code::kInvalidArgument, "a call would pass 2 GiB; lower --inputs");
      add_input(sample.input, request);
      payload.tokens += sample.tokens;
    }
    payload.bytes = to_buffer(request.SerializeAsString());
  }
  return payloads;
}

// The method of the model's main task, and the calls to it.
std::pair<std::string_view, std::vector<Payload>> calls_to(const v1::Model& model,
                                                           const std::vector<Sample>& samples, int inputs) {
  switch (main_task(model)) {
    case v1::TASK_EMBED:
      return {"Embed", pack(v1::EmbedRequest(), model, samples, inputs)};
    case v1::TASK_RERANK: {
      v1::RerankRequest options;
      options.set_query(kQuery);
      return {"Rerank", pack(options, model, samples, inputs)};
    }
    case v1::TASK_CLASSIFY: {
      v1::ClassifyRequest options;
      options.set_top_k(kTopLabels);
      return {"Classify", pack(options, model, samples, inputs)};
    }
    case v1::TASK_TAG:
      return {"Tag", pack(v1::TagRequest(), model, samples, inputs)};
    default:
      fail(Code::kUnsupported, "{} has a task that this version of Fuseline cannot load", model.name());
  }
}

}  // namespace

Workload make_workload(const ServeBenchOptions& options, Connection& server) {
  if (options.health) {
    return {.method = kHealthCheck, .description = "health checks", .payloads = {{.bytes = to_buffer("")}}};
  }
  const v1::Model model = choose_model(options, server);
  const bool images = !options.images.empty();
  const std::vector<Sample> samples =
      images ? image_samples(options, model) : text_samples(options, model, server);
  double tokens = 0;
  for (const Sample& sample : samples) tokens += static_cast<double>(sample.tokens);

  auto [method, payloads] = calls_to(model, samples, options.inputs);
  return {.method = method_path(method),
          .model = model.name(),
          .description = text("{} in {} | {} | {} a call of {} {}, {:.1f} tokens each", model.name(),
                              model.precision(), method, options.inputs, samples.size(),
                              images ? "images" : "texts", tokens / static_cast<double>(samples.size())),
          .payloads = std::move(payloads)};
}

}  // namespace fuseline
