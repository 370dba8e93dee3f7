#include "cli/example_call.h"

#include <array>

#include "server/escape.h"

namespace fuseline {
namespace {

// A PNG of one orange pixel, in base64.
constexpr std::string_view kImage =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR42mP438MAAAQZAYzRvG+PAAAAAElFTkSuQmCC";

struct Example {
  Task task;
  std::string_view method;
  std::string_view text;  // The fields that hold the inputs, for a model that reads text.
  std::string_view options;
};

constexpr std::array<Example, 6> kExamples = {{
    {Task::kEmbed, "Embed", R"("inputs": [{"text": "Hello, world"}])", ""},
    {Task::kRerank, "Rerank",
     R"("query": "When do bees swarm?", "texts": ["The door is blue.", "Bees swarm in late spring."])", ""},
    {Task::kClassify, "Classify", R"("inputs": [{"text": "What a fine day"}])", R"(, "top_k": 3)"},
    {Task::kTag, "Tag", R"("inputs": [{"text": "Ada Lovelace was born in London."}])", ""},
    {Task::kGenerate, "Generate", R"("inputs": [{"text": "translate English to German: Good morning."}])",
     ""},
    {Task::kDecodeLatents, "DecodeLatents", "", ""},
}};

std::string inputs_for(const ModelInfo& model, const Example& example) {
  if (model.takes_text) return std::string(example.text);
  if (example.task != Task::kDecodeLatents) return text(R"("inputs": [{{"image": "{}"}}])", kImage);
  std::string zeros = "0";
  for (int i = 1; i < model.latent_channels; ++i) zeros += ", 0";
  return text(R"("latents": [{{"height": 1, "width": 1, "values": [{}]}}])", zeros);
}

const ModelInfo* model_for(Task task, std::span<const ModelInfo* const> models) {
  const ModelInfo* best = nullptr;
  for (const ModelInfo* model : models) {
    if (model->tasks.front() != task) continue;
    if (best == nullptr || (model->takes_text && !best->takes_text)) best = model;
  }
  return best;
}

}  // namespace

std::vector<std::string> example_calls(std::span<const ModelInfo* const> models,
                                       const ExampleTarget& target) {
  std::string curl = "curl";
  if (target.behind_proxy) curl += " --noproxy '*'";
  if (target.needs_key) curl += R"( -H "Authorization: Bearer $FUSELINE_API_KEY")";
  // This trusts the server's own certificate, whoever signed it.
  if (target.tls.any())
    curl += " --cacert " + shell_word(std::filesystem::absolute(target.tls.cert).string());
  if (!target.tls.client_ca.empty()) curl += R"( --cert "$CLIENT_CERT" --key "$CLIENT_KEY")";
  std::vector<std::string> calls;
  for (const Example& example : kExamples) {
    const ModelInfo* model = model_for(example.task, models);
    if (model == nullptr) continue;
    const std::string body = text(R"({{"model": {}, {}{}}})", json_string(model->name),
                                  inputs_for(*model, example), example.options);
    const std::string url = text("{}://{}/fuseline.v1.Inference/{}", target.tls.any() ? "https" : "http",
                                 target.address.for_local_client().to_string(), example.method);
    calls.push_back(text("{} {} -d {}", curl, shell_word(url), shell_word(body)));
  }
  return calls;
}

}  // namespace fuseline
