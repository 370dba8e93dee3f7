#include "engine/samples.h"

#include <algorithm>
#include <array>
#include <random>

#include "engine/text_inputs.h"

namespace fuseline {
namespace {

// Of each half. They bound the time that calibration takes.
constexpr int kMostSampleRows = 6144;
constexpr size_t kMostSamples = 256;
constexpr size_t kLeastSamples = 16;
constexpr int kLongestSample = 512;

constexpr size_t kMostSampleFiles = 2 * kMostSamples;
constexpr size_t kEnoughTexts = 100'000;
constexpr size_t kLargestImageFile = size_t{256} << 20;

bool has_room(const std::vector<Sample>& half) {
  int rows = 0;
  for (const Sample& sample : half) rows += sample.rows;
  return half.size() < kLeastSamples || (rows < kMostSampleRows && half.size() < kMostSamples);
}

// What a search for the text might be: its first few words, cut between characters.
std::string_view opening_of(std::string_view passage) {
  size_t end = std::min({passage.find(' ', 24), passage.size(), size_t{48}});
  while (end < passage.size() && (passage[end] & 0xc0) == 0x80) ++end;
  return passage.substr(0, end);
}

// Views of `texts`. A reranker sees as many pairs that do not belong together as pairs that do.
std::vector<CallInput> inputs_of(const std::vector<SampleText>& texts, const ModelInfo& model) {
  std::vector<CallInput> inputs;
  for (size_t i = 0; i < texts.size(); ++i) {
    const auto& [passage, query] = texts[i];
    if (model.serves(Task::kRerank)) {
      const SampleText& asker = texts[i % 2 == 0 ? i : i - 1];
      inputs.emplace_back(PairInput{asker.query.empty() ? opening_of(asker.text) : asker.query, passage});
    } else if (model.serves(Task::kClassify) && !query.empty()) {
      inputs.push_back(i % 2 == 0 ? CallInput(PairInput{query, passage}) : TextInput{passage});
    } else {
      inputs.emplace_back(TextInput{passage});
      if (!query.empty()) inputs.emplace_back(TextInput{query});
    }
  }
  return inputs;
}

// One half of them, and two long texts that are joined from those.
std::vector<SampleText> built_in_half(size_t which) {
  const std::vector<SampleText> all = built_in_texts();
  std::vector<SampleText> half;
  for (size_t i = which; i < all.size(); i += 2) half.push_back(all[i]);
  std::ranges::shuffle(half, std::mt19937());
  std::array<SampleText, 2> joined;
  for (size_t i = 0; i < half.size(); ++i) joined[i % 5 == 0 ? 0 : 1].text += half[i].text + ' ';
  half.insert(half.end(), joined.begin(), joined.end());
  return half;
}

class Gatherer {
 public:
  explicit Gatherer(const LoadedModel& model) : model_(model) {}

  GatheredSamples texts(const std::vector<std::filesystem::path>& files, const Warn& warn) {
    std::vector<SampleText> own;
    for (size_t i = 0; i < std::min(files.size(), kMostSampleFiles) && own.size() < kEnoughTexts; ++i)
      std::ranges::move(read_sample_texts(files[i], warn), std::back_inserter(own));
    std::ranges::shuffle(own, std::mt19937());
    std::array<std::vector<SampleText>, 2> halves;
    for (size_t i = 0; i < std::min(own.size(), 8 * kMostSamples); ++i)
      halves[i % 2].push_back(std::move(own[i]));

    for (const size_t which : {kChecks, kStatistics}) add_texts(which, halves[which]);
    end_own();
    for (const size_t which : {kChecks, kStatistics}) add_texts(which, built_in_half(which));
    return finish();
  }

  GatheredSamples images(const std::vector<std::filesystem::path>& files, const ImageLimits& limits,
                         const Warn& warn) {
    const Resize& resize = *model_.pass(Modality::kImage).resize;
    for (size_t i = 0, which = kChecks; i < std::min(files.size(), kMostSampleFiles) && wants(which); ++i) {
      try {
        const Image image = decode_image(read_start(files[i], kLargestImageFile), limits);
        std::vector<uint8_t> pixels(ImageView{.width = resize.width, .height = resize.height}.bytes());
        resize_on_host({image.pixels.get(), image.width, image.height}, resize, pixels.data());
        if (add(which, {.rows = resize.rows_an_image(), .pixels = std::move(pixels)})) which = 1 - which;
      } catch (const Error& error) {
        warn(text("passing over {}: {}", files[i].string(), error.what()));
      }
    }
    end_own();
    for (int i = 0; i < kBuiltInImages; ++i) {
      if (wants(i % 2))
        add(i % 2,
            {.rows = resize.rows_an_image(), .pixels = built_in_image(i, resize.width, resize.height)});
    }
    return finish();
  }

 private:
  static constexpr size_t kChecks = 0;
  static constexpr size_t kStatistics = 1;

  bool wants(size_t which) const {
    return which == kChecks && own_ > 0 ? halves_[which].size() < kLeastSamples : has_room(halves_[which]);
  }

  void end_own() { own_ = static_cast<int>(halves_[kChecks].size() + halves_[kStatistics].size()); }

  // False for one that either half has already.
  bool add(size_t which, Sample sample) {
    const auto is_same = [&](const Sample& other) {
      return other.ids == sample.ids && other.pixels == sample.pixels;
    };
    if (std::ranges::any_of(halves_[0], is_same) || std::ranges::any_of(halves_[1], is_same)) return false;
    halves_[which].push_back(std::move(sample));
    return true;
  }

  // The model's prompts take turns.
  void add_texts(size_t which, const std::vector<SampleText>& texts) {
    std::vector<std::string_view> prompts = {model_.info.default_prompt};
    for (const auto& [name, prompt] : model_.info.prompts) prompts.emplace_back(prompt);
    for (const CallInput& input : inputs_of(texts, model_.info)) {
      if (!wants(which)) return;
      const std::string_view prompt = prompts[halves_[which].size() % prompts.size()];
      Encoding encoding = encode_sample(model_, prompt, input, kLongestSample);
      const auto rows = static_cast<int>(encoding.ids.size());
      if (rows == 0) continue;
      add(which,
          {.rows = rows,
           .ids = std::move(encoding.ids),
           .type_ids = std::move(encoding.type_ids),
           .prompt_rows = prompt.empty() ? 0 : std::min(unpooled_prompt_rows(model_, prompt), rows - 1)});
    }
  }

  GatheredSamples finish() {
    if (halves_[kChecks].empty() || halves_[kStatistics].empty()) {
      fail(Code::kInvalidArgument,
           "its tokenizer makes the same of all the sample texts; name others with --calibration");
    }
    return {{std::move(halves_[kStatistics]), std::move(halves_[kChecks])}, own_};
  }

  const LoadedModel& model_;
  std::array<std::vector<Sample>, 2> halves_;
  int own_ = 0;
};

}  // namespace

GatheredSamples gather_samples(const LoadedModel& model, Modality modality, const SampleFiles& files,
                               const ImageLimits& limits, const Warn& warn) {
  Gatherer gatherer(model);
  return modality == Modality::kText ? gatherer.texts(files.texts, warn)
                                     : gatherer.images(files.images, limits, warn);
}

}  // namespace fuseline
