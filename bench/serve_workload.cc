#include "bench/serve_workload.h"

#include <algorithm>
#include <span>

#include "base/status.h"
#include "bench/serve_inputs.h"
#include "fuseline/v1/inference.pb.h"

namespace fuseline {
namespace {

constexpr size_t kTextsOfOneLength = 256;
constexpr size_t kTextsATokenize = 32;
constexpr int kTopLabels = 5;

struct Sample {
  v1::Input input;
  int64_t tokens = 0;
};

std::string method_path(std::string_view name) { return text("/fuseline.v1.Inference/{}", name); }

v1::Model choose_model(const ServeBenchOptions& options, Connection& server) {
  v1::ListModelsResponse list;
  server.call(method_path("ListModels"), to_buffer(""), list);
  const v1::Modality modality = options.images.empty() ? v1::MODALITY_TEXT : v1::MODALITY_IMAGE;
  std::vector<const v1::Model*> fitting;
  std::string served;
  for (const v1::Model& model : list.models()) {
    const bool takes = std::ranges::count(model.modalities(), modality) > 0;
    if (takes && options.model == model.name()) return model;
    if (takes && (options.model.empty() || options.model == model.id())) fitting.push_back(&model);
    served += text("{}{} ({})", served.empty() ? "" : ", ", model.name(),
                   model.image_width() > 0 ? "--images" : "--texts");
  }
  if (fitting.size() == 1) return *fitting.front();
  fail(Code::kInvalidArgument, "{} has {} model{} that takes {}; its choices for --model are {}",
       options.target, fitting.empty() ? "no" : "more than one",
       options.model.empty() ? "" : text(" \"{}\"", options.model),
       options.images.empty() ? "texts" : "images", served);
}

std::vector<v1::Tokenization> tokenize_all(std::span<const std::string> texts, const v1::Model& model,
                                           Connection& server) {
  std::vector<v1::Tokenization> all;
  while (all.size() < texts.size()) {
    v1::TokenizeRequest request;
    request.set_model(model.name());
    request.set_truncation(v1::TRUNCATION_RIGHT);
    for (const std::string& one :
         texts.subspan(all.size(), std::min(kTextsATokenize, texts.size() - all.size())))
      request.add_inputs()->set_text(one);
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

// Joins lines, and cuts the last at a token's end. Special tokens and a prompt's count towards `tokens`.
std::vector<std::string> fit_texts(const std::vector<std::string>& lines, int tokens, const v1::Model& model,
                                   Connection& server) {
  const std::vector<v1::Tokenization> split = tokenize_all(lines, model, server);
  const auto is_added = [](const v1::Token& token) { return token.end_byte() == 0; };
  const auto added = std::ranges::count_if(split.front().tokens(), is_added);
  if (tokens <= added || std::cmp_greater(tokens, model.max_input_tokens())) {
    fail(Code::kInvalidArgument, "--tokens is {}, but must be from {} to {} for {}", tokens, added + 1,
         model.max_input_tokens(), model.name());
  }
  if (std::ranges::all_of(split, [&](const auto& line) { return line.tokens_size() <= added; })) {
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
  const std::vector<v1::Tokenization> split = tokenize_all(texts, model, server);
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
    samples.push_back({.tokens = model.max_input_tokens()});
    samples.back().input.set_image(std::move(file));
  }
  return samples;
}

// As many calls as use every sample, the last wrapping round to the first.
template <typename Message>
std::vector<Payload> pack(Message request, const std::vector<Sample>& samples, int inputs) {
  std::vector<Payload> payloads;
  for (size_t next = 0; next < samples.size();) {
    Payload& payload = payloads.emplace_back(Payload{.inputs = inputs});
    request.clear_inputs();
    for (size_t bytes = 0; request.inputs_size() < inputs; ++next) {
      const Sample& sample = samples[next % samples.size()];
      bytes += sample.input.ByteSizeLong() + 8;  // With its tag and length.
      if (bytes > INT32_MAX) fail(Code::kInvalidArgument, "a call would pass 2 GiB; lower --inputs");
      *request.add_inputs() = sample.input;
      payload.tokens += sample.tokens;
    }
    payload.bytes = to_buffer(request.SerializeAsString());
  }
  return payloads;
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

  const bool embeds = std::ranges::count(model.tasks(), v1::TASK_EMBED) > 0;
  const std::string_view method = embeds ? "Embed" : "Classify";
  Workload workload{
      .method = method_path(method),
      .model = model.name(),
      .description = text("{} in {} | {} | {} a call of {} {}, {:.1f} tokens each", model.name(),
                          model.precision(), method, options.inputs, samples.size(),
                          images ? "images" : "texts", tokens / static_cast<double>(samples.size()))};
  if (embeds) {
    v1::EmbedRequest request;
    request.set_model(model.name());
    workload.payloads = pack(request, samples, options.inputs);
  } else {
    v1::ClassifyRequest request;
    request.set_model(model.name());
    request.set_top_k(kTopLabels);
    workload.payloads = pack(request, samples, options.inputs);
  }
  return workload;
}

}  // namespace fuseline
