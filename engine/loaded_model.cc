#include "engine/loaded_model.h"

#include <algorithm>

#include "base/memory.h"
#include "engine/routing.h"
#include "models/precision.h"

namespace fuseline {
namespace {

// Past this, copying an image to a device and holding it in the queue cost more than resizing it here.
constexpr int64_t kLargestStagedImage = int64_t{4} << 20;

// A batch's main output is staged whole, and SPLADE's has a column for each token of the vocabulary.
constexpr int64_t kMostOutputValues = int64_t{8} << 20;

// Where no flag says: the bounds of --max-new-tokens, and of the KV cache.
constexpr int kUsualNewTokens = 256;
constexpr int kMostUsualNewTokens = 1024;
constexpr int64_t kMostUsualSlots = 64;
constexpr int64_t kMostUsualCacheBytes = int64_t{2} << 30;

// A fixed part of a template, whose tokens all count as special.
Encoding encode_frame(const Tokenizer& tokenizer, std::string_view part) {
  Encoding encoding = tokenizer.encode(part, {.add_special_tokens = false, .details = true});
  for (TokenDetail& token : encoding.details) token = {.text = token.text, .special = true};
  return encoding;
}

std::unique_ptr<TextReader> make_reader(const TextRules& rules) {
  auto reader =
      std::make_unique<TextReader>(Tokenizer::from_folder(rules.tokenizer_folder, rules.lower_case), rules);
  const Tokenizer& tokenizer = reader->tokenizer;
  // A tokenizer that is shared with larger models may have a few tokens that this one has no row for. Those
  // fail only the calls that use them.
  if (tokenizer.vocabulary_size() - rules.tables.vocabulary > rules.tables.vocabulary / 100) {
    fail(Code::kDataLoss, "the tokenizer in {} has {} tokens, but vocab_size in config.json is only {}",
         rules.tokenizer_folder.string(), tokenizer.vocabulary_size(), rules.tables.vocabulary);
  }
  reader->template_ids = tokenizer.encode("").ids;
  if (rules.pair_template) {
    reader->pair_prefix = encode_frame(tokenizer, rules.pair_template->prefix);
    reader->pair_suffix = encode_frame(tokenizer, rules.pair_template->suffix);
  }
  return reader;
}

// As sentence-transformers finds it: its own setting, or else the tokenizer's.
int input_limit(const ModelOptions& options, const TextReader& reader) {
  const int positions = reader.rules.tables.positions;
  if (options.max_input_tokens > positions) {
    fail(Code::kInvalidArgument, "--max-input-tokens is {}, but the model has only {} positions",
         options.max_input_tokens, positions);
  }
  size_t limit = reader.tokenizer.model_max_length().value_or(positions);
  if (reader.rules.max_tokens) limit = *reader.rules.max_tokens;
  if (options.input_token_cap > 0) limit = std::min<size_t>(limit, options.input_token_cap);
  if (options.max_input_tokens > 0) limit = options.max_input_tokens;
  limit = std::min<size_t>(limit, positions);
  const size_t special = std::max(reader.tokenizer.special_token_count(),
                                  reader.pair_prefix.ids.size() + reader.pair_suffix.ids.size());
  if (limit <= special) {
    fail(Code::kInvalidArgument,
         "a limit of {} tokens leaves no room for text beside the {} special ones; raise --max-input-tokens",
         limit, special);
  }
  return static_cast<int>(limit);
}

LoadedPass plan_pass(PassKind kind, const Pass& pass, const Amount& budget, int longest_input) {
  return {.kind = kind,
          .outputs = pass.outputs(),
          .budget = budget,
          .capacity = {.tokens = std::max(static_cast<int>(budget.rows), longest_input),
                       .sequences = static_cast<int>(budget.sequences),
                       .image_bytes = budget.bytes}};
}

LoadedPass plan_text(const TextPass& text, const ModelInfo& info, const Capacity& suited) {
  // A larger batch than the device suggests gets sequences in proportion.
  const int64_t rows = info.max_batch_tokens;
  const int64_t sequences = std::max<int64_t>(suited.sequences, rows * suited.sequences / suited.tokens);
  const int64_t staged = std::max<int64_t>(1, kMostOutputValues / info.width);
  return plan_pass(PassKind::kText, text.pass,
                   {.rows = rows, .sequences = std::min({rows, sequences, staged})},
                   text.rules.padding_id ? text.rules.tables.positions : info.max_input_tokens);
}

LoadedPass plan_images(const ImagePass& image, const ModelInfo& info, const Capacity& suited) {
  const int64_t images = std::max(1, info.max_batch_tokens / info.image_tokens);
  const int64_t resized = ImageView{.width = info.image_width, .height = info.image_height}.bytes();
  // One image at least must fit as floats.
  const int64_t bytes = std::max(suited.image_bytes, std::max<int64_t>(images, sizeof(float)) * resized);
  LoadedPass pass =
      plan_pass(PassKind::kImage, image.pass,
                {.rows = images * info.image_tokens, .sequences = images, .bytes = bytes}, info.image_tokens);
  pass.resize = image.resize;
  pass.largest_staged_image = std::min(kLargestStagedImage, bytes);
  return pass;
}

void add_pass(LoadedModel& model, LoadedPass pass) {
  auto& place = model.passes.at(static_cast<size_t>(pass.kind));
  place = std::make_unique<LoadedPass>(std::move(pass));
}

// `one` has a single slot. A CPU's cache must leave room for the weights, and for whatever is loaded next.
int usual_slots(const CacheShape& one, DType precision, bool on_host) {
  int64_t bytes = kMostUsualCacheBytes;
  if (const auto room = on_host ? memory_room() : std::nullopt) bytes = std::min(bytes, room->free_bytes / 4);
  return static_cast<int>(std::clamp<int64_t>(bytes / one.bytes(precision), 1, kMostUsualSlots));
}

void plan_generation(const Generator& generator, const ModelOptions& options, bool on_host,
                     LoadedModel& model) {
  ModelInfo& info = model.info;
  info.max_new_tokens = options.max_new_tokens > 0 ? options.max_new_tokens
                                                   : std::clamp(generator.max_new_tokens.value_or(0),
                                                                kUsualNewTokens, kMostUsualNewTokens);
  info.default_new_tokens =
      std::min(generator.max_new_tokens.value_or(info.max_new_tokens), info.max_new_tokens);
  model.end_ids = generator.end_ids;

  CacheShape& shape = model.cache_shape = generator.cache;
  shape.slots = 1;
  shape.source_tokens = info.max_input_tokens;
  shape.new_tokens = info.max_new_tokens;
  shape.slots =
      options.kv_cache_slots > 0 ? options.kv_cache_slots : usual_slots(shape, info.precision, on_host);
  info.kv_cache_slots = shape.slots;

  const Amount sources{.rows = info.max_batch_tokens,
                       .sequences = std::min(shape.slots, info.max_batch_tokens)};
  add_pass(model, plan_pass(PassKind::kSource, generator.encode, sources, info.max_input_tokens));
  add_pass(model,
           plan_pass(PassKind::kStep, generator.step, {.rows = shape.slots, .sequences = shape.slots}, 1));
}

// The scheduler counts the places of latents in both directions, but the encoder's rows are pixels.
void plan_autoencoder(const Autoencoder& source, const ModelOptions& options, LoadedModel& model) {
  ModelInfo& info = model.info;
  if (info.byte_type) {
    fail(
        Code::kUnsupported,
        "an autoencoder does not run in {}; use --precision auto, for this model alone if others need 8 bits",
        info.precision_name());
  }
  info.latent_channels = source.latent_channels;
  info.latent_stride = source.pixels_a_latent;
  info.scaling_factor = source.scaling_factor;
  info.shift_factor = source.shift_factor;
  info.max_image_pixels = options.max_vae_pixels;
  const int places = options.max_vae_pixels / (info.latent_stride * info.latent_stride);
  if (places < 1) {
    fail(Code::kInvalidArgument,
         "--max-vae-pixels is {0}, but the smallest image has {1} x {1}; give width times height",
         options.max_vae_pixels, info.latent_stride);
  }
  info.max_input_tokens = info.max_batch_tokens = places;
  model.autoencoder = {.latent_channels = source.latent_channels,
                       .pixels_a_latent = source.pixels_a_latent,
                       .scaling_factor = source.scaling_factor,
                       .shift_factor = source.shift_factor,
                       .latent_means = source.latent_means,
                       .latent_deviations = source.latent_deviations};

  const Amount one{.rows = places, .sequences = 1};
  LoadedPass encode = plan_pass(PassKind::kEncodeImage, source.encode, one, options.max_vae_pixels);
  encode.budget.bytes = int64_t{3} * options.max_vae_pixels;
  add_pass(model, std::move(encode));
  add_pass(model, plan_pass(PassKind::kDecodeLatents, source.decode, one, places));
}

void describe_outputs(const Model& model, ModelInfo& info) {
  const std::vector<Value>& outputs = (model.text ? model.text->pass : model.image.value().pass).outputs();
  info.width = outputs[kMainOutput].columns;
  if (!info.serves(Task::kEmbed)) return;
  info.pooling = model.pooling;
  info.normalizes = model.normalizes;
  info.sparse = model.output == Output::kSparse;
  info.dimensions = info.sparse ? info.width : std::min(model.dimensions.value_or(info.width), info.width);
  // The two towers of CLIP have widths of their own, and nothing that their tokens share.
  const bool one_pass = !(model.text && model.image);
  if (one_pass && outputs.size() > kTokenVectors) info.token_width = outputs[kTokenVectors].columns;
}

void describe_prompts(const TextRules& rules, const ModelOptions& options, ModelInfo& info) {
  info.prompts = rules.prompts;
  if (options.default_prompt) {
    info.default_prompt = *options.default_prompt;
    return;
  }
  const bool chosen = !options.default_prompt_name.empty();
  info.default_prompt_name = chosen ? options.default_prompt_name : rules.default_prompt_name;
  info.default_prompt = find_prompt(info, {.prompt_name = info.default_prompt_name});
}

void check_quantize_options(const QuantizeOptions& options, bool in_8_bits) {
  if (!(options.min_cosine >= 0 && options.min_cosine <= 1))
    fail(Code::kInvalidArgument, "--min-cosine is {}, but must be from 0 to 1", options.min_cosine);
  if (!in_8_bits && !options.plan.empty())
    fail(Code::kInvalidArgument, "--plan needs --precision int8 or fp8; add that, or leave the plan out");
  if (!in_8_bits) return;
  std::error_code error;
  // A plan may be yet to be written, but a missing folder is a slip, or a volume that is not mounted.
  const std::filesystem::path folder = options.plan.parent_path();
  if (!folder.empty() && !std::filesystem::is_directory(folder, error))
    fail(Code::kNotFound, "--plan is {}, but there is no folder {}", options.plan.string(), folder.string());
  if (options.calibration.empty() || std::filesystem::exists(options.plan, error)) return;
  if (!std::filesystem::exists(options.calibration, error)) {
    fail(Code::kNotFound, "cannot read --calibration {}: {}", options.calibration.string(),
         error ? error.message() : "there is no such file or folder");
  }
}

}  // namespace

const Pass* find_pass(const Model& model, PassKind kind) {
  switch (kind) {
    case PassKind::kText:
      return model.text ? &model.text->pass : nullptr;
    case PassKind::kImage:
      return model.image ? &model.image->pass : nullptr;
    case PassKind::kSource:
      return model.generator ? &model.generator->encode : nullptr;
    case PassKind::kStep:
      return model.generator ? &model.generator->step : nullptr;
    case PassKind::kEncodeImage:
      return model.autoencoder ? &model.autoencoder->encode : nullptr;
    case PassKind::kDecodeLatents:
      break;
  }
  return model.autoencoder ? &model.autoencoder->decode : nullptr;
}

LoadedModel::LoadedModel(const ModelSource& source, const ModelOptions& options, const Model& model,
                         const DeviceInfo& device, bool on_host)
    : info{.name = source.name,
           .id = source.id,
           .commit = source.commit,
           .architecture = model.architecture,
           .tasks = model.tasks(),
           .takes_text = model.text.has_value(),
           .takes_images = model.image || model.autoencoder,
           .precision = choose_precision(options.precision, device, model.range),
           .max_batch_tokens = options.max_batch_tokens > 0 ? options.max_batch_tokens : device.batch.tokens,
           .max_queued_inputs = options.queue.max_inputs,
           .labels = model.labels,
           .scoring = model.scoring,
           .byte_type = choose_byte_type(options.precision, device)},
      sparse_logarithms(model.sparse_logarithms),
      max_input_chars(options.max_input_chars) {
  if (model.autoencoder) {
    plan_autoencoder(*model.autoencoder, options, *this);
    return;
  }
  describe_outputs(model, info);
  if (model.image) {
    info.image_width = model.image->resize.width;
    info.image_height = model.image->resize.height;
    info.max_input_tokens = info.image_tokens = model.image->resize.rows_an_image();
    add_pass(*this, plan_images(*model.image, info, device.batch));
  }
  if (model.text) {
    text_reader = make_reader(model.text->rules);
    info.max_input_tokens = input_limit(options, reader());
    describe_prompts(reader().rules, options, info);
    add_pass(*this, plan_text(*model.text, info, device.batch));
  }
  if (model.generator) plan_generation(*model.generator, options, on_host, *this);
}

void LoadedModel::drop_generation() {
  std::erase(info.tasks, Task::kGenerate);
  info.max_new_tokens = info.default_new_tokens = info.kv_cache_slots = 0;
  for (const PassKind kind : {PassKind::kSource, PassKind::kStep})
    passes.at(static_cast<size_t>(kind)).reset();
  caches.clear();
}

void check_options(const ModelOptions& options, const DeviceInfo& device) {
  choose_precision(options.precision, device);
  check_quantize_options(options.quantize, choose_byte_type(options.precision, device).has_value());
  const auto require_natural = [](std::string_view flag, int value) {
    if (value < 0)
      fail(Code::kInvalidArgument, "{} is {}, but must be positive, or 0 for the default", flag, value);
  };
  require_natural("--max-batch-tokens", options.max_batch_tokens);
  require_natural("--max-input-tokens", options.max_input_tokens);
  require_natural("--max-new-tokens", options.max_new_tokens);
  require_natural("--kv-cache-slots", options.kv_cache_slots);
  if (options.default_prompt && !options.default_prompt_name.empty()) {
    fail(Code::kInvalidArgument,
         "--default-prompt and --default-prompt-name do not go together; leave one out");
  }
}

}  // namespace fuseline
