// A plan as JSON. Numbers are written with the digits that give their bits back.
#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <random>

#include "base/status.h"
#include "models/config.h"
#include "quantize/plan.h"

namespace fuseline {
namespace {

constexpr std::string_view kFormat = "fuseline-plan";
constexpr int kFormatVersion = 1;

constexpr std::string_view scales_name(Scales scales) {
  return scales == Scales::kCalibrated ? "calibrated" : scales == Scales::kToken ? "token" : "block";
}

std::string json_string(std::string_view plain) {
  std::string json = "\"";
  for (const unsigned char c : plain)
    json += c < ' ' || c == '"' || c == '\\' ? text("\\u{:04x}", c) : std::string(1, static_cast<char>(c));
  return json + '"';
}

template <typename Item, typename Write>
std::string json_items(const std::vector<Item>& items, std::string_view separator, Write write) {
  std::string json;
  for (const Item& item : items) json.append(json.empty() ? "" : separator).append(write(item));
  return json;
}

// JSON's readers take "-0" for the integer 0.
std::string float_json(float number) { return text("{:#.8e}", number); }

std::string layer_json(const LayerPlan& layer) {
  return text(R"(      {{"name": {}, "scales": "{}", "factors": [{}], "offsets": [{}]}})",
              json_string(layer.name), scales_name(layer.how.scales),
              json_items(layer.how.factors, ",", float_json), json_items(layer.how.offsets, ",", float_json));
}

std::string pass_json(const PassPlan& pass) {
  const PassSummary& summary = pass.summary;
  const Accuracy& accuracy = summary.accuracy;
  return text(R"({{
    "modality": "{}",
    "kept": [{}],
    "share": {},
    "cosine": {{"mean": {}, "least": {}, "standard_error": {}, "samples": {}}},
    "layers": [
{}
    ]
  }})",
              modality_name(summary.modality), json_items(summary.kept, ", ", json_string), summary.share,
              accuracy.mean, accuracy.least, accuracy.standard_error, accuracy.samples,
              json_items(pass.layers, ",\n", layer_json));
}

std::string plan_json(const Plan& plan) {
  return text(R"({{
  "format": "{}",
  "version": {},
  "model": {},
  "fingerprint": "{}",
  "precision": "{}",
  "checksum": "{}",
  "passes": [{}]
}}
)",
              kFormat, kFormatVersion, json_string(plan.model), plan.fingerprint, byte_type_name(plan.type),
              plan.checksum(), json_items(plan.passes, ", ", pass_json));
}

template <typename Enum>
Enum read_name(const Config& value, std::string_view (*name_of)(Enum), std::initializer_list<Enum> choices) {
  std::string names;
  for (const Enum choice : choices) {
    if (value.string() == name_of(choice)) return choice;
    names += text("{}{}", names.empty() ? "" : " or ", name_of(choice));
  }
  value.invalid(names);
}

std::vector<float> read_floats(const Config& list) {
  std::vector<float> numbers;
  for (const Config& item : list.items()) numbers.push_back(static_cast<float>(item.number()));
  return numbers;
}

PassPlan read_pass(const Config& json, ByteType type) {
  const Config cosine = json["cosine"];
  PassPlan pass{
      .summary = {.modality = read_name(json["modality"], modality_name, {Modality::kText, Modality::kImage}),
                  .share = json["share"].number(),
                  .accuracy = {.mean = cosine["mean"].number(),
                               .least = cosine["least"].number(),
                               .standard_error = cosine["standard_error"].number(),
                               .samples = cosine["samples"].size()}}};
  for (const Config& name : json["kept"].items()) pass.summary.kept.push_back(name.string());
  for (const Config& layer : json["layers"].items()) {
    const Scales scales =
        read_name(layer["scales"], scales_name, {Scales::kCalibrated, Scales::kToken, Scales::kBlock});
    pass.layers.push_back({layer["name"].string(),
                           {type, scales, read_floats(layer["factors"]), read_floats(layer["offsets"])}});
  }
  pass.summary.layers = static_cast<int>(pass.layers.size());
  return pass;
}

}  // namespace

Plan read_plan(const std::filesystem::path& file) {
  const Config json = Config::read(file);
  if (json["format"].string_or("") != kFormat) json["format"].invalid(json_string(kFormat));
  if (json["version"].size() != kFormatVersion) json["version"].unsupported(text("{}", kFormatVersion));
  Plan plan{.type = read_name(json["precision"], byte_type_name, {ByteType::kInt8, ByteType::kFp8}),
            .model = json["model"].string(),
            .fingerprint = json["fingerprint"].string()};
  for (const Config& pass : json["passes"].items()) plan.passes.push_back(read_pass(pass, plan.type));
  if (plan.checksum() != json["checksum"].string())
    fail(Code::kDataLoss, "{} does not match its checksum, so it was damaged or edited", file.string());
  return plan;
}

// Nothing waits for the disk: the checksum finds what a crash leaves.
void write_plan(const Plan& plan, const std::filesystem::path& file) {
  std::error_code error;
  if (file.has_parent_path()) std::filesystem::create_directories(file.parent_path(), error);
  std::random_device random;
  const std::filesystem::path temporary = file.parent_path() / text(".{:08x}{:08x}.tmp", random(), random());
  if (!error) {
    std::ofstream stream(temporary, std::ios::binary);
    if (stream) stream << plan_json(plan);
    if (stream) stream.close();
    if (!stream) error = {errno != 0 ? errno : EIO, std::generic_category()};
  }
  if (!error) std::filesystem::rename(temporary, file, error);
  if (!error) return;
  std::error_code ignored;
  std::filesystem::remove(temporary, ignored);
  fail(Code::kUnavailable, "cannot write {}: {}", file.string(), error.message());
}

}  // namespace fuseline
