// Cases of the rest of the table again, with their products in 8 bits: one at a time, and whole layers.
#include <algorithm>
#include <array>

#include "base/status.h"
#include "kernels/check/calibration.h"
#include "kernels/check/cases.h"

namespace fuseline::check {
namespace {

using enum ByteType;
using enum Scales;

constexpr Scheme kInt8Token{kInt8, kToken};
constexpr Scheme kInt8Block{kInt8, kBlock};
constexpr Scheme kInt8Calibrated{kInt8, kCalibrated};
constexpr Scheme kFp8Token{kFp8, kToken};
constexpr Scheme kFp8Calibrated{kFp8, kCalibrated};

// Which of a model's products are in 8 bits.
enum class Mix : uint8_t { kAll, kEven, kOdd, kTwoInThree };

// Appends the case named `source`, and then `change`s it.
void add_changed(std::vector<Case>& cases, std::string_view source, std::string_view label,
                 const std::function<void(Draft&)>& change) {
  const auto found = std::ranges::find(cases, source, &Case::name);
  if (found == cases.end()) fail(Code::kInternal, "there is no case named {}", source);
  constexpr std::string_view kSmall = "small_";
  const bool small = source.starts_with(kSmall);
  cases.push_back(
      {text("{}bytes_{}_{}", small ? kSmall : "", label, source.substr(small ? kSmall.size() : 0)),
       [write = found->write, change](Draft& d) {
         write(d);
         change(d);
       }});
}

void add_products(std::vector<Case>& cases) {
  const auto add = [&](std::string_view source, std::initializer_list<Scheme> schemes) {
    for (const Scheme scheme : schemes) {
      add_changed(cases, source, scheme.name(),
                  [=](Draft& d) { quantize(d, scheme.type, [=](const Step&) { return scheme.scales; }); });
    }
  };
  add("small_linear_64_to_192", {kInt8Token, kFp8Calibrated});
  add("small_linear_72_to_384_gelu", {kInt8Calibrated, kFp8Token});
  add("small_linear_384_to_384_residual_norm", {kInt8Block});
  add("small_linear_588_to_10", {kInt8Token, kInt8Block});
  add("small_linear_positions", {kInt8Token});
  add("linear_384_to_1152", {kInt8Token, kFp8Token});
  add("linear_768_to_2304", {kInt8Token, kFp8Calibrated});
  add("linear_384_to_1536_gelu", {kInt8Token, kInt8Block, kFp8Token});
  add("linear_768_to_768_residual", {kInt8Calibrated, kFp8Calibrated});
  add("linear_1536_to_384_residual", {kInt8Block, kFp8Token});
  add("linear_3072_to_768_residual_norm", {kInt8Block, kFp8Calibrated});
  add("linear_384_to_384_residual_norm", {kInt8Token, kInt8Calibrated, kFp8Token});
  add("linear_72_to_1000_gelu_residual", {kInt8Token, kInt8Block, kFp8Calibrated});
  add("linear_64_to_1000_residual_norm", {kInt8Calibrated});
  add("linear_72_to_10", {kInt8Calibrated, kFp8Token});
  add("linear_32_to_2_tanh", {kInt8Token});
  add("linear_128_to_3072_quick_gelu", {kInt8Calibrated});
  add("linear_64_to_1536_gelu_tanh", {kFp8Token});
  add("linear_64_to_768_no_bias", {kInt8Token, kFp8Calibrated});
  add("linear_72_to_384_stored_bf16", {kInt8Token});
  add("linear_unequal_parts", {kInt8Token});
  add("linear_slices", {kInt8Block, kFp8Token});
  add("linear_positions", {kInt8Calibrated, kFp8Token});
  add("linear_positions_norm", {kInt8Token, kInt8Block});
  add("linear_row_a_sequence", {kInt8Token});

  add("small_gate_64_to_72", {kInt8Token, kFp8Calibrated});
  add("gate_768_to_1152", {kInt8Token, kFp8Token});
  add("gate_128_to_2624", {kInt8Calibrated});
  add("gate_32_to_37", {kInt8Token});
  add("small_rotary_32_heads_2_1", {kInt8Token});
  add("small_rotary_128_heads_2_1_rms", {kFp8Token});
  add("rotary_64_heads_14_2", {kInt8Token, kFp8Calibrated});
  add("rotary_64_heads_9_3_rms", {kInt8Token, kFp8Token});
  add("rotary_128_heads_5_1", {kInt8Calibrated, kFp8Token});
  add("rotary_128_heads_16_8_rms", {kInt8Token});
  add("rotary_256_heads_2_1", {kInt8Token, kFp8Token});
  add("rotary_256_heads_3_1_gemma", {kInt8Token, kFp8Token});
}

void quantize_layers(Draft& d, ByteType type, Mix mix) {
  int place = -1;
  quantize(d, type, [&](const Step& step) -> std::optional<Scales> {
    ++place;
    const std::array chosen{true, place % 2 == 0, place % 2 == 1, place % 3 != 2};
    if (!chosen[static_cast<int>(mix)]) return std::nullopt;
    return fused_scales(d.pass, step, type);
  });
}

void add_models(std::vector<Case>& cases) {
  using enum Mix;
  const auto add = [&](std::string_view source, ByteType type, Mix mix) {
    constexpr std::array kMixes{"all", "even", "odd", "two_in_three"};
    add_changed(cases, source, text("{}_{}", byte_type_name(type), kMixes[static_cast<int>(mix)]),
                [=](Draft& d) { quantize_layers(d, type, mix); });
  };
  for (const char* source : {"small_bert", "small_vit", "small_qwen3", "small_gemma"}) {
    add(source, kInt8, kAll);
    add(source, kFp8, kTwoInThree);
  }
  add("small_bert_first_token", kInt8, kTwoInThree);
  add("small_modernbert", kInt8, kOdd);
  add("small_t5", kInt8, kEven);
  add("small_optional_outputs", kInt8, kAll);
  add("bert_384", kInt8, kAll);
  add("bert_384", kFp8, kEven);
  add("bert_384_first_token", kInt8, kOdd);
  add("bert_768", kInt8, kTwoInThree);
  add("bert_768_first_token", kFp8, kAll);
  add("vit_197_tokens", kInt8, kTwoInThree);
  add("vit_768", kFp8, kOdd);
  add("modernbert_768", kFp8, kTwoInThree);
  add("qwen3_1024", kFp8, kAll);
  add("gemma_768", kInt8, kTwoInThree);
}

// Every byte is at an end of its range, where sums of 16 bits overflow, but for a sample of zeros, which has
// no peak to take a scale from.
void extremes(Draft& d, Scheme scheme) {
  constexpr int kInputs = 1160;
  constexpr int kOutputs = 72;
  // Whole rows of one sign, and rows in which it changes every 1, 2 or 4 columns.
  const auto fill = [](std::vector<float>& matrix) {
    for (size_t i = 0; i < matrix.size(); ++i) {
      const size_t row = i / kInputs;
      matrix[i] = ((i & row / 2 % 5) != 0) == (row % 2 == 0) ? -1 : 1;
    }
  };
  add_short_sequences(d);
  const Value in = d.input(kInputs);
  for (Sample& sample : d.samples) fill(sample.inputs[0]);
  std::ranges::fill(d.samples[1].inputs[0], 0);
  std::vector<float> matrix(size_t{kOutputs} * kInputs);
  fill(matrix);
  const Value out = d.pass.linear(
      {.in = in, .weights = {{Tensor::from(std::move(matrix), kOutputs, kInputs), d.tensor(1, kOutputs)}}});
  d.pass.quantize(out.id, {.type = scheme.type,
                           .scales = scheme.scales,
                           .factors = std::vector<float>(kInputs, 512),
                           .offsets = std::vector<float>(kInputs)});
  d.pass.output(out);
  add_row_counts(d, Reach::kSmall);
}

}  // namespace

std::string Scheme::name() const {
  constexpr std::array kNames{"calibrated", "token", "block"};
  return text("{}_{}", byte_type_name(type), kNames[static_cast<int>(scales)]);
}

void add_byte_cases(std::vector<Case>& cases) {
  add_products(cases);
  add_models(cases);
  for (const Scheme scheme : {kInt8Token, kInt8Block, kInt8Calibrated, kFp8Token, kFp8Calibrated})
    cases.push_back({text("bytes_{}_extremes", scheme.name()), [=](Draft& d) { extremes(d, scheme); }});
}

}  // namespace fuseline::check
