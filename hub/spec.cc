// What a user types for a model, to a ModelSpec.
#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <optional>

#include "base/status.h"
#include "hub/files.h"
#include "hub/hub.h"
#include "hub/text.h"

namespace fuseline {
namespace {

namespace fs = std::filesystem;
using hub::contains;

// The ids from before the hub had owners, which it still answers to. The set is closed.
constexpr std::string_view kOwnerlessIds =
    " albert-base-v1 albert-base-v2 albert-large-v1 albert-large-v2 albert-xlarge-v1 albert-xlarge-v2"
    " albert-xxlarge-v1 albert-xxlarge-v2 bert-base-cased bert-base-cased-finetuned-mrpc bert-base-chinese"
    " bert-base-german-cased bert-base-german-dbmdz-cased bert-base-german-dbmdz-uncased"
    " bert-base-multilingual-cased bert-base-multilingual-uncased bert-base-uncased bert-large-cased"
    " bert-large-cased-whole-word-masking bert-large-cased-whole-word-masking-finetuned-squad"
    " bert-large-uncased bert-large-uncased-whole-word-masking"
    " bert-large-uncased-whole-word-masking-finetuned-squad camembert-base ctrl distilbert-base-cased"
    " distilbert-base-cased-distilled-squad distilbert-base-german-cased distilbert-base-multilingual-cased"
    " distilbert-base-uncased distilbert-base-uncased-distilled-squad"
    " distilbert-base-uncased-finetuned-sst-2-english distilgpt2 distilroberta-base gpt2 gpt2-large"
    " gpt2-medium gpt2-xl openai-gpt roberta-base roberta-base-openai-detector roberta-large"
    " roberta-large-mnli roberta-large-openai-detector t5-11b t5-3b t5-base t5-large t5-small"
    " transfo-xl-wt103 xlm-clm-ende-1024 xlm-clm-enfr-1024 xlm-mlm-100-1280 xlm-mlm-17-1280 xlm-mlm-en-2048"
    " xlm-mlm-ende-1024 xlm-mlm-enfr-1024 xlm-mlm-enro-1024 xlm-mlm-tlm-xnli15-1024 xlm-mlm-xnli15-1024"
    " xlm-roberta-base xlm-roberta-large xlm-roberta-large-finetuned-conll02-dutch"
    " xlm-roberta-large-finetuned-conll02-spanish xlm-roberta-large-finetuned-conll03-english"
    " xlm-roberta-large-finetuned-conll03-german xlnet-base-cased xlnet-large-cased ";

bool is_folder(std::string_view path) {
  std::error_code ignored;
  return fs::is_directory(hub::expand_home(path), ignored);
}

bool looks_like_path(std::string_view value) { return value.find_first_of("./~") == 0; }

ModelSpec folder_spec(std::string_view path) {
  // Only "." and ".." are resolved on the way to a name: a link keeps its own.
  fs::path folder = fs::absolute(hub::expand_home(path));
  while (folder.has_relative_path() && (!folder.has_filename() || folder.filename() == ".")) {
    folder = folder.parent_path();
  }
  if (folder.filename() == "..") folder = fs::canonical(folder);
  return {.name = folder.has_filename() ? folder.filename().string() : "model", .folder = folder};
}

bool is_id_part(std::string_view part) {
  const auto is_word = [](unsigned char c) { return c < 0x80 && (std::isalnum(c) != 0 || c == '_'); };
  return !part.empty() && part.size() <= 96 && is_word(part.front()) && is_word(part.back()) &&
         std::ranges::all_of(part, [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         !contains(part, "--") && !contains(part, "..");
}

ModelSpec hub_spec(std::string_view id, std::string_view revision) {
  const auto parts = hub::split(id, '/');
  if (parts.size() > 2 || !std::ranges::all_of(parts, is_id_part)) {
    fail(
        Code::kInvalidArgument,
        "\"{}\" is neither a folder nor a hub id; an id is OWNER/MODEL, in letters, digits, '-', '_' and '.'",
        id);
  }
  if (!hub::is_inner_path(revision) || revision.find_first_of(" @\\") != std::string_view::npos) {
    fail(Code::kInvalidArgument, "expected a branch, a tag or a commit after \"{}@\", but got \"{}\"", id,
         revision);
  }
  const bool complete = parts.size() == 2 || contains(kOwnerlessIds, " " + hub::lower(id) + " ");
  return {.name = std::string(parts.back()),
          .id = text("{}{}", complete ? "" : "sentence-transformers/", id),
          .revision = std::string(revision)};
}

std::string_view without_scheme(std::string_view address) {
  const size_t end = address.find("://");
  return end == std::string_view::npos ? address : address.substr(end + 3);
}

// What follows the host, if `model` is an address.
std::optional<std::string_view> page_path(std::string_view model) {
  if (model.starts_with("hf://")) return without_scheme(model);
  const std::string endpoint = HubSettings::from_environment().endpoint + "/";
  const std::string_view address = without_scheme(model);
  const std::array<std::string_view, 4> hosts = {"huggingface.co/", "www.huggingface.co/", "hf.co/",
                                                 without_scheme(endpoint)};
  for (const std::string_view host : hosts) {
    if (hub::lower(address).starts_with(hub::lower(host))) return address.substr(host.size());
  }
  if (address.size() == model.size()) return std::nullopt;
  fail(Code::kInvalidArgument,
       "{} is not the address of a model on {}; for another hub, set HF_ENDPOINT and give OWNER/MODEL", model,
       endpoint);
}

std::string percent_decode(std::string_view value) {
  std::string result;
  for (size_t i = 0; i < value.size(); ++i) {
    unsigned char byte = value[i];
    if (byte == '%' && i + 2 < value.size() && hub::is_hex(hub::lower(value.substr(i + 1, 2)), 2)) {
      std::from_chars(value.data() + i + 1, value.data() + i + 3, byte, 16);
      i += 2;
    }
    result += static_cast<char>(byte);
  }
  return result;
}

// "OWNER/MODEL/SUBFOLDER", which may be several deep.
ModelSpec subfolder_spec(std::string_view path, std::string_view revision) {
  const size_t slash = path.find('/', path.find('/') + 1);
  ModelSpec spec = hub_spec(path.substr(0, slash), revision);
  spec.subfolder = path.substr(slash + 1);
  if (!hub::is_inner_path(spec.subfolder)) {
    fail(Code::kInvalidArgument, "expected a folder of {} after it, but got \"{}\"", spec.id, spec.subfolder);
  }
  spec.name = hub::split(spec.subfolder, '/').back();
  return spec;
}

// `path` is ID, or ID/tree/REVISION/... and its like. A `revision` given after '@' wins.
ModelSpec page_spec(std::string_view path, std::optional<std::string_view> revision) {
  auto parts = hub::split(path.substr(0, path.find_first_of("?#")), '/');
  std::erase(parts, "");
  if (parts.empty() || parts[0] == "datasets" || parts[0] == "spaces") {
    fail(Code::kInvalidArgument, "expected the address of a model, but its path is \"/{}\"", path);
  }
  const auto is_view = [&](size_t i) {
    return i + 1 < parts.size() && contains(" tree blob resolve raw commit commits ", text(" {} ", parts[i]));
  };
  const size_t id_parts = parts.size() == 1 || (is_view(1) && !is_view(2)) ? 1 : 2;
  const std::string id = id_parts == 1 ? std::string(parts[0]) : text("{}/{}", parts[0], parts[1]);
  const std::string shown = is_view(id_parts) ? percent_decode(parts[id_parts + 1]) : "main";
  // Any other folder that a page shows, such as onnx, is a part of the one model.
  const size_t folder = id_parts + 2;
  if (id_parts == 2 && is_view(id_parts) && folder < parts.size() && parts[folder].starts_with("vae") &&
      !contains(parts[folder], ".")) {
    return subfolder_spec(text("{}/{}", id, percent_decode(parts[folder])), revision.value_or(shown));
  }
  return hub_spec(id, revision.value_or(shown));
}

ModelSpec model_spec(std::string_view model) {
  if (model.empty()) fail(Code::kInvalidArgument, "expected a hub id or a folder, but the model is empty");
  if (is_folder(model)) return folder_spec(model);

  const size_t at = model.rfind('@');
  const std::optional revision =
      at == std::string_view::npos ? std::nullopt : std::optional(model.substr(at + 1));
  std::string_view id = model.substr(0, at);
  if (is_folder(id)) {
    fail(Code::kInvalidArgument, "{} is a folder, which has no revisions; leave out \"{}\"", id,
         model.substr(at));
  }
  if (const auto path = page_path(id)) return page_spec(*path, revision);

  while (id.size() > 1 && id.ends_with('/')) id.remove_suffix(1);
  // A file that happens to have an id's name, such as a log, does not hide the id.
  const bool names_file = looks_like_path(id) || id.ends_with(".json") || id.ends_with(".safetensors");
  if (names_file && hub::size_of_file(hub::expand_home(model))) {
    fail(Code::kInvalidArgument, "{} is a file; name the folder that holds config.json", model);
  }
  const bool nested = std::ranges::count(id, '/') > 1;
  // What begins in a folder that is here was meant to end in one.
  if (looks_like_path(id) || (nested && is_folder(id.substr(0, id.find('/'))))) {
    fail(Code::kNotFound, "there is no folder {}; give a model's folder, or a hub id as OWNER/MODEL",
         fs::absolute(hub::expand_home(model)).lexically_normal().string());
  }
  return (nested ? subfolder_spec : hub_spec)(id, revision.value_or("main"));
}

}  // namespace

ModelSpec parse_model_spec(std::string_view text) {
  if (is_folder(text)) return folder_spec(text);
  text = hub::trim(text);
  const size_t equals = text.find('=');
  const std::string_view name = hub::trim(text.substr(0, equals));
  // An '=' in a path or in an address's query gives no name.
  if (equals == std::string_view::npos || is_folder(text) || looks_like_path(name) || contains(name, "?")) {
    return model_spec(text);
  }
  if (name.empty() || std::ranges::any_of(name, hub::is_control)) {
    fail(Code::kInvalidArgument, "expected a printable NAME before the '=' of \"{}\"", text);
  }
  ModelSpec spec = model_spec(hub::trim(text.substr(equals + 1)));
  spec.name = name;
  return spec;
}

}  // namespace fuseline
