// Where TEI reads a model's files otherwise than sentence-transformers, stored vectors need TEI's reading.
#include <algorithm>

#include "base/ascii.h"
#include "cli/tei.h"
#include "models/config.h"
#include "models/links.h"

namespace fuseline {
namespace {

namespace fs = std::filesystem;

void warn(std::string_view message) { write_log(LogLevel::kWarning, message); }

// Empty to follow the files.
std::string tei_pooling(const fs::path& folder, const std::string& given) {
  const Config config = Config::read_optional(folder / "config.json");
  const auto classifies = [](const Config& name) { return name.string().ends_with("Classification"); };
  const Config kind = Config::read_optional(folder / "config_sentence_transformers.json")["model_type"];
  if (std::ranges::any_of(config["architectures"].items(), classifies) ||
      kind.string_or("") == "CrossEncoder") {
    if (!given.empty()) warn("--pooling (POOLING) has no effect: the model is a classifier or a reranker");
    return "";
  }
  if (!given.empty()) return given;

  if (const Config pooling = Config::read_optional(folder / "1_Pooling" / "config.json")) {
    // Of several modes TEI takes one, where sentence-transformers joins their vectors.
    if (pooling["pooling_mode_cls_token"].flag_or(false)) return "cls";
    return pooling["pooling_mode_mean_tokens"].flag_or(false) ? "mean" : "";
  }
  if (ascii_lower(config["model_type"].string_or("")).find("bert") == std::string::npos) return "";
  warn("the model has no 1_Pooling/config.json, so its pooling is cls, as in TEI; --pooling sets another");
  return "cls";
}

// TEI puts `path` in place of a model's only Dense module, and otherwise takes no notice of it.
void check_dense_path(const fs::path& folder, const std::string& path) {
  std::vector<std::string> dense;
  for (const Config& module : Config::read_optional(folder / "modules.json").items()) {
    if (module["type"].string().ends_with(".Dense")) dense.push_back(module["path"].string());
  }
  const auto plain = [](const std::string& name) { return (fs::path(name) / "").lexically_normal(); };
  if (dense.size() != 1) {
    warn(text("--dense-path (DENSE_PATH) has no effect: the model has {} Dense modules", dense.size()));
  } else if (plain(dense.front()) != plain(path)) {
    fail(Code::kUnsupported,
         "--dense-path is {}, but only the Dense module in modules.json can be served, which is {}; copy the "
         "model to a folder, change that path in its modules.json, and give the folder as --model-id",
         path, dense.front());
  }
}

}  // namespace

ModelOptions as_tei_reads(const fs::path& folder, const TeiSettings& tei, ModelOptions options) {
  check_links(folder);
  if (!tei.dense_path.empty()) check_dense_path(folder, tei.dense_path);
  options.pooling = tei_pooling(folder, options.pooling);
  return options;
}

}  // namespace fuseline
