#include "tests/fuzz/example_calls.h"

#include <absl/strings/escaping.h>
#include <google/protobuf/json/json.h>
#include <google/protobuf/message.h>

#include <algorithm>

#include "tests/fuzz/small_jpeg.h"
#include "tests/fuzz/target.h"

namespace fuseline::fuzz {
namespace {

const std::string kNative = "/fuseline.v1.Inference/";
const std::string kKserve = "/inference.GRPCInferenceService/";

void write_with_labels(const tiny::Folder& folder, std::string_view head, const tiny::Fields& labels) {
  tiny::Tensors tensors = tiny::bert_tensors();
  tiny::add_linear(tensors, "classifier", static_cast<int>(labels.size()), tiny::kHidden);
  tiny::write_bert(
      folder,
      {{"architectures", text(R"(["BertFor{}Classification"])", head)}, {"id2label", tiny::json(labels)}},
      tensors);
}

void write_sparse(const tiny::Folder& folder) {
  tiny::Tensors tensors = tiny::bert_tensors();
  tiny::add_linear(tensors, "cls.predictions.transform.dense", tiny::kHidden, tiny::kHidden);
  for (const std::string part : {".weight", ".bias"})
    tensors["cls.predictions.transform.LayerNorm" + part] = tensors.at("embeddings.LayerNorm" + part);
  tensors["cls.predictions.bias"] = {{tiny::kVocabulary}, std::vector<float>(tiny::kVocabulary)};
  tiny::write_bert(folder, {{"architectures", R"(["BertForMaskedLM"])"}}, tensors);
  folder.write("modules.json", R"([{"path": "", "type": "sentence_transformers.MLMTransformer"},
      {"path": "pooling", "type": "sentence_transformers.SpladePooling"}])");
  folder.write("pooling/config.json", "{}");
}

std::string base64_jpeg() { return absl::Base64Escape(small_jpeg({.luma_width = 2, .orientation = 6})); }

// Each goes by gRPC and by HTTP.
std::vector<ExampleCall> natively(const std::vector<std::pair<const char*, std::string>>& calls) {
  std::vector<ExampleCall> both;
  for (const auto& [method, body] : calls) {
    for (const char* verb : {"gRPC", "POST"}) both.push_back({verb, kNative + method, body});
  }
  return both;
}

std::vector<ExampleCall> native_calls() {
  return natively({
      {"Embed", R"({"model": "embedder", "inputs": [{"text": "blue door"}], "prompt_name": "query"})"},
      {"Embed", R"({"model": "embedder", "inputs": [{"tokens": {"ids": [2, 8, 3], "typeIds": [0, 1, 0]}},
          {"text": "é"}], "format": "VECTOR_FORMAT_INT8_BYTES", "dimensions": 8, "normalize": false})"},
      {"Embed",
       R"({"model": "embedder", "inputs": [{"text": "cat"}], "output": 3, "format": 5, "prompt": "a "})"},
      {"Embed", R"({"model": "sparse", "inputs": [{"text": "a river"}], "truncation": "TRUNCATION_LEFT"})"},
      {"Rerank", R"({"query": "cat", "texts": ["a cat", "a door"], "top_n": 1, "raw_scores": true})"},
      {"Classify",
       R"({"model": "judge", "inputs": [{"pair": {"first": "a", "second": "cat"}}], "top_k": 1})"},
      {"Classify", text(R"({{"model": "vit", "inputs": [{{"image": "{}"}}]}})", base64_jpeg())},
      {"Tag", R"({"inputs": [{"text": "Blue 語 river"}], "token_logits": true})"},
      {"Tokenize",
       R"({"model": "embedder", "inputs": [{"text": "a \"cat\"\n"}], "add_special_tokens": false})"},
      {"Generate", R"({"inputs": [{"text": "a cat"}, {"tokens": {"ids": [6, 7]}}], "max_new_tokens": 3})"},
      {"GenerateStream", R"({"model": "writer", "inputs": [{"text": "river"}, {"text": ""}, {"text": "door"}],
          "maxNewTokens": 5, "prompt": "query: ", "truncation": "TRUNCATION_NONE"})"},
      {"EncodeImage",
       text(R"({{"inputs": [{{"image": "{}"}}], "format": 3, "deviations": true}})", base64_jpeg())},
      {"DecodeLatents", R"({"latents": [{"channels": 4, "height": 1, "width": 2,
          "values": [0.5, -1, 2e-3, 0, 1, "3", -0.25, 8]}], "format": "IMAGE_FORMAT_JPEG", "jpeg_quality": 50})"},
      {"DecodeLatents", R"({"model": "vae", "latents": [{"height": 1, "width": 1, "data": "ADwAvAA4AAA=",
          "format": "VECTOR_FORMAT_FP16_BYTES"}], "unscaled": true})"},
      {"ListModels", "{}"},
  });
}

std::vector<ExampleCall> kserve_calls() {
  const auto raw = [](const std::string& bytes) { return absl::Base64Escape(bytes); };
  const std::string texts = R"({"model_name": "ranker", "model_version": "1", "id": "7", "inputs": [
      {"name": "text", "datatype": "BYTES", "shape": [1], "contents": {"bytes_contents": ["Y2F0"]}},
      {"name": "text_pair", "datatype": "BYTES", "shape": [1, 1], "contents": {"bytes_contents": ["YQ=="]}}],
      "outputs": [{"name": "logits"}], "parameters": {"raw_scores": {"bool_param": false},
      "truncation_direction": {"string_param": "left"}, "timeout": {"int64_param": 600000000}}})";
  const std::string ids = R"({"model_name": "embedder", "inputs": [
      {"name": "input_ids", "datatype": "INT64", "shape": [2, 2], "contents": {"int64_contents": [2, 3, 0, 8]}},
      {"name": "attention_mask", "datatype": "INT32", "shape": [2, 2], "contents": {"int_contents": [1, 1, 0, 1]}}],
      "parameters": {"dimensions": {"uint64_param": 4}, "normalize": {"bool_param": true}}})";
  const auto one_tensor = [&](const char* model, const char* name, const char* type, const char* shape,
                              const std::string& bytes) {
    return text(R"({{"model_name": "{}", "inputs": [{{"name": "{}", "datatype": "{}", "shape": {}}}],
        "raw_input_contents": ["{}"]}})",
                model, name, type, shape, raw(bytes));
  };
  const std::string jpeg = small_jpeg({});
  const std::string infer = kKserve + "ModelInfer";
  return {
      {"gRPC", infer, texts},
      {"gRPC", infer, ids},
      {"gRPC", infer, one_tensor("tagger", "text", "BYTES", "[1]", little_endian(5, 4) + "a cat")},
      {"gRPC", infer, one_tensor("sparse", "input_ids", "INT32", "[1, 2]", little_endian(0x300000002, 8))},
      {"gRPC", infer, one_tensor("vit", "image", "BYTES", "[1]", little_endian(jpeg.size(), 4) + jpeg)},
      {"gRPC", infer, one_tensor("vit", "pixel_values", "FP32", "[1, 3, 16, 16]", std::string(3072, '>'))},
      {"gRPC", kKserve + "ModelStreamInfer", ids},
      {"gRPC", kKserve + "ModelConfig", R"({"name": "vit", "version": "1"})"},
      {"gRPC", kKserve + "ModelMetadata", R"({"name": "tagger"})"},
      {"gRPC", kKserve + "ModelStatistics", R"({"name": "embedder"})"},
  };
}

std::vector<ExampleCall> tei_grpc_calls() {
  const std::string embed = R"({"inputs": "a blue cat", "truncate": true, "truncation_direction": 1})";
  return {
      {"gRPC", "/tei.v1.Info/Info", "{}"},
      {"gRPC", "/tei.v1.Embed/Embed", R"({"inputs": "door", "prompt_name": "query", "dimensions": 4})"},
      {"gRPC", "/tei.v1.Embed/EmbedStream", embed},
      {"gRPC", "/tei.v1.Embed/EmbedSparse", embed},
      {"gRPC", "/tei.v1.Embed/EmbedAllStream", embed},
      {"gRPC", "/tei.v1.Predict/PredictPair", R"({"inputs": ["a", "river"], "raw_scores": true})"},
      {"gRPC", "/tei.v1.Predict/PredictStream", embed},
      {"gRPC", "/tei.v1.Rerank/Rerank", R"({"query": "cat", "texts": ["a", "cat"], "return_text": true})"},
      {"gRPC", "/tei.v1.Rerank/RerankStream", R"({"query": "cat", "text": "a cat", "return_text": true})"},
      {"gRPC", "/tei.v1.Tokenize/TokenizeStream", R"({"inputs": "a 語", "add_special_tokens": true})"},
      {"gRPC", "/tei.v1.Tokenize/Decode", R"({"ids": [2, 8, 3], "skip_special_tokens": true})"},
  };
}

std::vector<ExampleCall> http_calls() {
  return {
      {"POST", "/embed", R"({"inputs": ["blue door", [2, 8, 3]], "normalize": false, "dimensions": 4})"},
      {"POST", "/embed_all", R"({"inputs": "cat", "truncate": true, "truncation_direction": "Left"})"},
      {"POST", "/embed_sparse", R"({"inputs": "cat \ud83d\ude00", "prompt_name": null})"},
      {"POST", "/similarity",
       R"({"inputs": {"source_sentence": "a", "sentences": ["cat"]}, "parameters": {}})"},
      {"POST", "/predict", R"({"inputs": [["a"], ["blue", "cat"]], "raw_scores": true, "model": "judge"})"},
      {"POST", "/rerank", R"({"query": "cat", "texts": ["a", "river"], "return_text": true})"},
      {"POST", "/tokenize", R"({"inputs": ["a 語"], "add_special_tokens": true})"},
      {"POST", "/decode", R"({"ids": [[2, 8], [9]], "skip_special_tokens": false})"},
      {"POST", "/vertex", R"({"instances": [{"inputs": "cat"}, {"query": "a", "texts": ["door"]}]})"},
      {"POST", "/v1/embeddings", R"({"model": "embedder", "input": ["cat"], "encoding_format": "base64"})"},
      {"POST", "/v2/rerank",
       R"({"query": "a", "documents": ["cat", {"title": "door"}], "rank_fields": ["title"],
          "top_n": 1, "return_documents": true})"},
      {"GET", "/v1/models/r%61nker?x=1"},
      {"GET", "/info/tagger"},
      {"GET", "/health"},
  };
}

}  // namespace

std::map<std::string, tiny::Folder> example_models() {
  std::map<std::string, tiny::Folder> models;
  tiny::write_bert(models["embedder"]);
  tiny::write_modules(models["embedder"], {"Pooling"}, {{"pooling_mode_mean_tokens", "true"}});
  models["embedder"].write("config_sentence_transformers.json", R"({"prompts": {"query": "query: "}})");
  write_with_labels(models["judge"], "Sequence", {{"0", R"("calm")"}, {"1", R"("glad")"}});
  write_with_labels(models["ranker"], "Sequence", {{"0", R"("fit")"}});
  write_sparse(models["sparse"]);
  write_with_labels(models["tagger"], "Token", {{"0", R"("B-PLACE")"}, {"1", R"("I-PLACE")"}});
  tiny::write_autoencoder(models["vae"]);
  tiny::write_vit(models["vit"]);
  tiny::write_t5(models["writer"]);
  return models;
}

std::vector<ExampleCall> valid_calls() {
  std::vector<ExampleCall> calls;
  for (const auto& some : {native_calls(), kserve_calls(), tei_grpc_calls(), http_calls()})
    calls.insert(calls.end(), some.begin(), some.end());
  return calls;
}

std::vector<ExampleCall> invalid_calls() {
  std::vector<ExampleCall> calls = natively({
      {"Embed", R"({"model": "nobody", "inputs": [{"text": "cat"}]})"},
      {"Embed", R"({"model": "embedder", "inputs": [{"text": "cat"}, {"tokens": {"ids": [99]}}]})"},
      {"Generate", R"({"inputs": [{"text": "cat"}], "max_new_tokens": 1000})"},
      {"GenerateStream", R"({"inputs": [{"text": "cat"}, {"tokens": {"ids": [99]}}]})"},
      {"DecodeLatents", R"({"latents": [{"height": 1, "width": 1, "values": [0, 0, "NaN", 0]}]})"},
      {"Classify",
       text(R"({{"model": "vit", "inputs": [{{"image": "{}"}}]}})", base64_jpeg().substr(0, 480))},
  });
  calls.insert(calls.end(),
               {{"gRPC", kKserve + "ModelInfer", R"({"model_name": "vit", "inputs": [{"name": "sound"}]})"},
                {"gRPC", "/tei.v1.Embed/EmbedStream", text(R"({{"inputs": "{}"}})", std::string(99, ':'))},
                {"POST", "/embed", R"({"inputs": ["cat",)"},
                {"POST", "/v1/embeddings", R"({"input": []})"},
                {"GET", "/nowhere"}});
  return calls;
}

const google::protobuf::MethodDescriptor& grpc_method(std::string_view path) {
  std::string name(path.substr(path.starts_with('/') ? 1 : 0));
  std::ranges::replace(name, '/', '.');
  const auto* method = google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(name);
  if (method == nullptr) fail(Code::kNotFound, "there is no method {}", path);
  return *method;
}

std::string wire_message(const google::protobuf::MethodDescriptor& method, std::string_view json) {
  const std::unique_ptr<google::protobuf::Message> message(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(method.input_type())->New());
  const absl::Status status = google::protobuf::json::JsonStringToMessage(json, message.get());
  if (!status.ok()) fail(Code::kInvalidArgument, "{}", status.message());
  return message->SerializeAsString();
}

}  // namespace fuseline::fuzz
