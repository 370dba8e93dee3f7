#include "engine/loaded_model.h"

#include <algorithm>

#include "models/precision.h"

namespace fuseline {
namespace {

// Past this, copying an image to a device and holding it in the queue cost more than resizing it here.
constexpr int64_t kLargestStagedImage = int64_t{4} << 20;

// As sentence-transformers finds it: its own setting, or else the tokenizer's.
int input_limit(const ModelOptions& options, const TextRules& rules, const Tokenizer& tokenizer) {
  const int positions = rules.tables.positions;
  if (options.max_input_tokens > positions) {
    fail(Code::kInvalidArgument, "--max-input-tokens is {}, but the model has only {} positions",
         options.max_input_tokens, positions);
  }
  size_t limit = tokenizer.model_max_length().value_or(positions);
  if (rules.max_tokens) limit = *rules.max_tokens;
  if (options.max_input_tokens > 0) limit = options.max_input_tokens;
  limit = std::min<size_t>(limit, positions);
  if (limit <= tokenizer.special_token_count()) {
    fail(Code::kInvalidArgument,
         "a limit of {} tokens leaves no room for text beside the {} special ones; raise --max-input-tokens",
         limit, tokenizer.special_token_count());
  }
  return static_cast<int>(limit);
}

void set_up_text(LoadedModel& loaded, const ModelOptions& options, const Model& model,
                 const Capacity& suited) {
  const TextRules& rules = model.text.value().rules;
  const Tokenizer& tokenizer =
      loaded.tokenizer.emplace(Tokenizer::from_folder(rules.tokenizer_folder, rules.lower_case));
  if (tokenizer.vocabulary_size() > rules.tables.vocabulary) {
    fail(Code::kDataLoss, "the tokenizer in {} has {} tokens, but vocab_size in config.json is only {}",
         rules.tokenizer_folder.string(), tokenizer.vocabulary_size(), rules.tables.vocabulary);
  }
  loaded.tables = rules.tables;
  loaded.template_ids = tokenizer.encode("").ids;
  loaded.pools_prompt = rules.pools_prompt;

  ModelInfo& info = loaded.info;
  info.max_input_tokens = input_limit(options, rules, tokenizer);
  info.prompts = rules.prompts;
  info.default_prompt_name = rules.default_prompt_name;
  if (info.task == Task::kEmbed) {
    info.pooling = model.pooling;
    info.normalizes = model.normalizes;
  }

  // A larger batch than the device suggests gets sequences in proportion.
  const int64_t rows = info.max_batch_tokens;
  const int64_t sequences = std::max<int64_t>(suited.sequences, rows * suited.sequences / suited.tokens);
  loaded.budget = {.rows = rows, .sequences = std::min(rows, sequences)};
}

void set_up_images(LoadedModel& loaded, const Resize& resize, const Capacity& suited) {
  loaded.resize = resize;
  ModelInfo& info = loaded.info;
  info.max_input_tokens = resize.rows_an_image();
  info.image_width = resize.width;
  info.image_height = resize.height;

  const int64_t images = std::max(1, info.max_batch_tokens / info.max_input_tokens);
  const int64_t resized = ImageView{.width = resize.width, .height = resize.height}.bytes();
  const int64_t bytes = std::max(suited.image_bytes, images * resized);
  loaded.budget = {.rows = images * info.max_input_tokens, .sequences = images, .bytes = bytes};
  loaded.largest_staged_image = std::min(kLargestStagedImage, bytes);
}

}  // namespace

LoadedModel::LoadedModel(const ModelSource& source, const ModelOptions& options, const Model& model,
                         const DeviceInfo& device)
    : info{.name = source.name,
           .id = source.id,
           .commit = source.commit,
           .architecture = model.architecture,
           .task = model.tasks().back(),
           .modality = model.image ? Modality::kImage : Modality::kText,
           .precision = choose_precision(options.precision, device, model.range),
           .width = (model.image ? model.image->pass : model.text.value().pass).outputs().front().columns,
           .max_batch_tokens = options.max_batch_tokens > 0 ? options.max_batch_tokens : device.batch.tokens,
           .max_queued_inputs = options.queue.max_inputs,
           .labels = model.labels},
      scoring(model.scoring) {
  if (model.image) {
    set_up_images(*this, model.image->resize, device.batch);
  } else {
    set_up_text(*this, options, model, device.batch);
  }
  capacity = {.tokens = std::max(static_cast<int>(budget.rows), info.max_input_tokens),
              .sequences = static_cast<int>(budget.sequences),
              .image_bytes = budget.bytes};
}

void check_options(const ModelOptions& options, const DeviceInfo& device) {
  choose_precision(options.precision, device);
  const auto require_natural = [](std::string_view flag, int value) {
    if (value < 0)
      fail(Code::kInvalidArgument, "{} is {}, but must be positive, or 0 for the default", flag, value);
  };
  require_natural("--max-batch-tokens", options.max_batch_tokens);
  require_natural("--max-input-tokens", options.max_input_tokens);
}

}  // namespace fuseline
