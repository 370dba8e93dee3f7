#include "cli/example_call.h"

#include <algorithm>

#include "server/escape.h"

namespace fuseline {
namespace {

// A PNG of one orange pixel, in base64.
constexpr std::string_view kImage =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR42mP438MAAAQZAYzRvG+PAAAAAElFTkSuQmCC";

}  // namespace

std::string example_call(std::string_view grpcurl, std::span<const ModelInfo* const> models,
                         const ListenAddress& address) {
  const auto reads_text = std::ranges::find(models, Modality::kText, &ModelInfo::modality);
  const ModelInfo& model = reads_text != models.end() ? **reads_text : *models.front();
  const bool embeds = model.task == Task::kEmbed;
  const std::string input = model.modality == Modality::kText ? R"({"text": "Hello, world"})"
                                                              : text(R"({{"image": "{}"}})", kImage);
  const std::string body = text(R"({{"model": {}, "inputs": [{}]{}}})", json_string(model.name), input,
                                embeds ? "" : R"(, "top_k": 3)");
  return text("{} -plaintext -d {} {} fuseline.v1.Inference/{}", shell_word(grpcurl), shell_word(body),
              shell_word(address.for_local_client().to_string()), embeds ? "Embed" : "Classify");
}

}  // namespace fuseline
