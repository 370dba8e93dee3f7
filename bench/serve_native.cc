// Calls of fuseline.v1.Inference.
#include <algorithm>

#include "bench/serve_workload.h"
#include "fuseline/v1/inference.pb.h"

namespace fuseline::driver {
namespace {

constexpr size_t kTextsATokenize = 32;
constexpr int kTopLabels = 5;

std::string method_path(std::string_view name) { return text("/fuseline.v1.Inference/{}", name); }

bool takes(const v1::Model& model, v1::Modality modality) {
  return std::ranges::count(model.modalities(), modality) > 0;
}

std::string_view flags_for(const v1::Model& model) {
  if (!takes(model, v1::MODALITY_IMAGE)) return "--texts";
  return takes(model, v1::MODALITY_TEXT) ? "--texts or --images" : "--images";
}

// A model that generates is loaded as the embedder that it also is; bench/generation.py times the rest.
v1::Task main_task(const v1::Model& model) {
  if (std::ranges::count(model.tasks(), v1::TASK_EMBED) > 0) return v1::TASK_EMBED;
  return model.tasks().empty() ? v1::TASK_UNSPECIFIED : model.tasks(0);
}

v1::Model choose_model(const ServeBenchOptions& options, Client& server) {
  const auto list = server.ask<v1::ListModelsResponse>(method_path("ListModels"), v1::ListModelsRequest());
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
       server.target().address(), fitting.empty() ? "no" : "more than one",
       options.model.empty() ? "" : text(" \"{}\"", options.model),
       options.images.empty() ? "texts" : "images", served);
}

void tokenize(std::span<const std::string> texts, bool with_query, const std::string& model, Client& server,
              std::vector<SplitText>& all) {
  v1::TokenizeRequest request;
  request.set_model(model);
  request.set_truncation(v1::TRUNCATION_RIGHT);
  for (const std::string& one : texts) {
    v1::Input& input = *request.add_inputs();
    if (with_query) input.mutable_pair()->set_first(kQuery);
    *(with_query ? input.mutable_pair()->mutable_second() : input.mutable_text()) = one;
  }
  const auto reply = server.ask<v1::TokenizeResponse>(method_path("Tokenize"), request);
  if (reply.tokenizations_size() != request.inputs_size()) {
    fail(Code::kDataLoss, "Tokenize gave {} results for {} texts", reply.tokenizations_size(),
         request.inputs_size());
  }
  for (const v1::Tokenization& one : reply.tokenizations()) {
    SplitText& split = all.emplace_back();
    for (const v1::Token& token : one.tokens()) {
      split.ids.push_back(static_cast<int32_t>(token.id()));
      if (token.end_byte() > 0) split.ends.push_back(token.end_byte());
    }
  }
}

Splitter server_splitter(const v1::Model& model, Client& server) {
  const auto split = [name = model.name(), &server](std::span<const std::string> texts, bool with_query) {
    std::vector<SplitText> all;
    while (all.size() < texts.size()) {
      const size_t count = std::min(kTextsATokenize, texts.size() - all.size());
      tokenize(texts.subspan(all.size(), count), with_query, name, server, all);
    }
    return all;
  };
  return {.model = model.name(),
          .max_tokens = static_cast<int>(model.max_input_tokens()),
          .reranks = main_task(model) == v1::TASK_RERANK,
          .split = split};
}

template <typename Message>
void add_input(const Sample& sample, bool image, Message& request) {
  v1::Input& input = *request.add_inputs();
  *(image ? input.mutable_image() : input.mutable_text()) = sample.bytes;
}
void add_input(const Sample& sample, bool /*image*/, v1::RerankRequest& request) {
  request.add_texts(sample.bytes);
}

// The method of the model's main task.
CallShape native_shape(const v1::Model& model, bool images) {
  // `options` is a request with no inputs.
  const auto shape = [&](std::string_view method, auto options) {
    options.set_model(model.name());
    return CallShape{model.name(), model.precision(), method_path(method), [options, images](Inputs inputs) {
                       auto request = options;
                       for (const Sample* sample : inputs) add_input(*sample, images, request);
                       return std::vector{request.SerializeAsString()};
                     }};
  };
  switch (main_task(model)) {
    case v1::TASK_EMBED:
      return shape("Embed", v1::EmbedRequest());
    case v1::TASK_RERANK: {
      v1::RerankRequest options;
      options.set_query(kQuery);
      return shape("Rerank", options);
    }
    case v1::TASK_CLASSIFY: {
      v1::ClassifyRequest options;
      options.set_top_k(kTopLabels);
      return shape("Classify", options);
    }
    case v1::TASK_TAG:
      return shape("Tag", v1::TagRequest());
    default:
      fail(Code::kUnsupported, "{} has a task that this version of Fuseline cannot load", model.name());
  }
}

}  // namespace

Workload native_workload(const ServeBenchOptions& options, Client& server) {
  const v1::Model model = choose_model(options, server);
  const bool images = !options.images.empty();
  return pack(options,
              images ? image_samples(options, model.image_tokens())
                     : text_samples(options, server_splitter(model, server)),
              native_shape(model, images));
}

}  // namespace fuseline::driver
