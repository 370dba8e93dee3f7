// Calls of TEI's and OpenAI's HTTP routes.
#include <cctype>

#include "bench/serve_workload.h"
#include "models/config.h"
#include "server/escape.h"

namespace fuseline::driver {
namespace {

// Makes {FIELDS "model": MODEL, KEY: [TEXT, ...]}. /predict needs each text `in_brackets`, or two would be a
// pair.
auto json_of(std::string fields, const std::string& model, std::string_view key, bool in_brackets = false) {
  if (!model.empty()) fields += text(R"("model":{},)", json_string(model));
  return [opening = text(R"({{{}"{}":[)", fields, key), in_brackets](Inputs inputs) {
    std::string body = opening;
    for (const Sample* sample : inputs) {
      body += in_brackets ? text("[{}],", json_string(sample->bytes)) : json_string(sample->bytes) + ',';
    }
    body.back() = ']';
    return std::vector{body + '}'};
  };
}

// TEI has one model. Fuseline has the others at /info/NAME.
Config tei_info_of(const std::string& model, Client& server) {
  const auto get = [&](const std::string& path) {
    return Config::parse(server.call({.method = path}).front(), "the reply to /info");
  };
  Config info = get("/info");
  if (model.empty() || model == info["model_id"].string() || model == info["served_model_name"].string_or(""))
    return info;
  std::string path = "/info/";
  for (const unsigned char c : model)
    path += std::isalnum(c) != 0 ? std::string(1, static_cast<char>(c)) : text("%{:02X}", c);
  return get(path);
}

}  // namespace

Workload tei_http_workload(const ServeBenchOptions& options, Client& server) {
  const Config info = tei_info_of(options.model, server);
  const Config type = info["model_type"];
  const bool reranks = static_cast<bool>(type["reranker"]);
  const std::string cut = R"("truncate":true,)";
  CallShape shape{info["model_id"].string(), info["model_dtype"].string_or(""), "/embed",
                  json_of(cut, options.model, "inputs")};
  if (reranks) {
    shape.method = "/rerank";
    shape.encode = json_of(text(R"({}"query":{},)", cut, json_string(kQuery)), options.model, "texts");
  } else if (type["classifier"]) {
    shape.method = "/predict";
    shape.encode = json_of(cut, options.model, "inputs", /*in_brackets=*/true);
  } else if (type["embedding"]["pooling"].string_or("") == "splade") {
    shape.method = "/embed_sparse";
  }
  const int limit = info["max_input_length"].size();
  return pack(options, text_samples(options, local_splitter(options, limit, reranks)), shape);
}

Workload openai_workload(const ServeBenchOptions& options) {
  Workload workload = pack(options, text_samples(options, local_splitter(options)),
                           {.model = options.model,
                            .method = "/v1/embeddings",
                            .encode = json_of(R"("encoding_format":"base64",)", options.model, "input")});
  // Nothing else has shown that this is such a server, or what it makes of the texts.
  workload.check = [inputs = options.inputs,
                    tokens = workload.payloads.front().tokens](const std::string& body) {
    const Config reply = Config::parse(body, "the reply to /v1/embeddings");
    const std::vector<Config> data = reply["data"].items();
    if (std::ssize(data) != inputs || !data.front()["embedding"].is_string()) {
      fail(Code::kDataLoss, "expected {} vectors in base64 from /v1/embeddings, but got {}", inputs,
           abridged(body, 200));
    }
    const Config used = reply["usage"]["prompt_tokens"];
    if (tokens > 0 && used && used.integer(0, INT64_MAX) != tokens) {
      fail(Code::kInvalidArgument,
           "the server counts {} tokens in a call, but --tokenizer {}; name the model that it "
           "serves and texts that it does not cut, or leave --tokenizer out",
           used.integer(0, INT64_MAX), tokens);
    }
  };
  return workload;
}

}  // namespace fuseline::driver
