// Single kernels. A pass holds several copies of its case, each with device memory of its own, so that a
// large one does not run from the L2 cache. It has no outputs, which would be widened to fp32.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/status.h"
#include "bench/bench.h"
#include "bench/normals.h"
#include "bench/suite.h"
#include "kernels/cuda/byte_chains.h"
#include "kernels/include/direct.h"
#include "kernels/include/fuseline_kernels.h"

namespace fuseline {
namespace {

struct LinearSize {
  int rows, outputs, inputs;
};

struct AttentionSize {
  int sequences, heads, length, head_size;
};

constexpr int kLinearSets = 8;
constexpr std::array<LinearSize, 6> kLinearSizes = {{
    {128, 3072, 768},
    {32768, 2304, 768},
    {32768, 768, 768},
    {32768, 3072, 768},
    {32768, 768, 3072},
    {32768, 1536, 384},
}};

constexpr int kAttentionSets = 4;
constexpr std::array<AttentionSize, 10> kAttentionSizes = {{
    {256, 12, 128, 64},
    {128, 12, 197, 64},
    {64, 12, 512, 64},
    {256, 12, 128, 32},
    {32, 32, 1024, 32},
    {2, 8, 77, 40},
    {2, 8, 4096, 40},
    {2, 8, 4096, 128},
    {2, 8, 9216, 128},
    {2, 8, 4096, 160},
}};

// `count` matrices of `size` values, as windows on `storage` that start at different places.
std::vector<std::span<const float>> random_inputs(Normals& normals, int count, int64_t size,
                                                  std::vector<float>& storage) {
  constexpr int64_t kStep = 4099;
  storage = normals.values(size + count * kStep);
  std::vector<std::span<const float>> inputs(count);
  for (int i = 0; i < count; ++i) inputs[i] = std::span(storage).subspan(i * kStep, size);
  return inputs;
}

void measure_linear(BenchSuite& suite, Normals& normals, LinearSize size, Activation activation) {
  const auto [rows, outputs, inputs] = size;
  const std::string name =
      text("{} {}x{}x{}", activation == Activation::kGelu ? "linear-gelu" : "linear", rows, outputs, inputs);
  if (!suite.selects(name)) return;

  Pass pass;
  std::array<Value, kLinearSets> sets;
  for (Value& in : sets) in = pass.input({.columns = inputs});
  for (const Value& in : sets) {
    pass.linear({.in = in,
                 .weights = {{normals.tensor(outputs, inputs), normals.tensor(1, outputs)}},
                 .activation = activation});
  }
  std::vector<float> storage;
  const auto matrices = random_inputs(normals, kLinearSets, int64_t{rows} * inputs, storage);
  const std::vector<Sequence> sequences(rows / 128, {.length = 128});
  suite.measure({.name = name, .work = {.flops = 2.0 * rows * outputs * inputs}, .sets = kLinearSets}, pass,
                {.sequences = sequences, .inputs = matrices});
}

void measure_attention(BenchSuite& suite, Normals& normals, AttentionSize size) {
  const auto [count, heads, length, head_size] = size;
  const std::string name = text("attention b{} h{} n{} d{}", count, heads, length, head_size);
  if (!suite.selects(name)) return;

  Pass pass;
  std::array<std::array<Value, 3>, kAttentionSets> sets;
  for (auto& set : sets) {
    for (Value& in : set) in = pass.input({.columns = heads * head_size});
  }
  for (const auto& [q, k, v] : sets) pass.attention({.q = q, .k = k, .v = v, .heads = heads});

  const int64_t elements = int64_t{count} * length * heads * head_size;
  std::vector<float> storage;
  const auto matrices = random_inputs(normals, 3 * kAttentionSets, elements, storage);
  const std::vector<Sequence> sequences(count, {.length = length});
  const Work work = {.flops = 4.0 * static_cast<double>(elements) * length,
                     .bytes = 8.0 * static_cast<double>(elements)};
  suite.measure({.name = name, .work = work, .sets = kAttentionSets}, pass,
                {.sequences = sequences, .inputs = matrices});
}

// Channels last. `op` adds a step to the pass.
template <typename Op>
void measure_picture(BenchSuite& suite, Normals& normals, const std::string& name, PictureSize size,
                     int channels, Work work, Op op) {
  constexpr int kSets = 2;
  if (!suite.selects(name)) return;
  Pass pass;
  for (const Value& in : {pass.input({.columns = channels}), pass.input({.columns = channels})}) op(pass, in);
  std::vector<float> storage;
  const auto matrices = random_inputs(normals, kSets, size.pixels() * channels, storage);
  const std::array sequences = {Sequence{.length = static_cast<int>(size.pixels()), .picture = size}};
  suite.measure({.name = name, .work = work, .sets = kSets}, pass,
                {.sequences = sequences, .inputs = matrices});
}

void measure_conv(BenchSuite& suite, Normals& normals, PictureSize size, int inputs, int outputs) {
  measure_picture(suite, normals, text("conv3x3 {}x{} {}to{}", size.width, size.height, inputs, outputs),
                  size, inputs, {.flops = 18.0 * size.width * size.height * inputs * outputs},
                  [&](Pass& pass, Value in) {
                    pass.conv({.in = in,
                               .weights = {normals.tensor(outputs, 9 * inputs)},
                               .across = kSameSize,
                               .down = kSameSize});
                  });
}

void measure_group_norm(BenchSuite& suite, Normals& normals, PictureSize size, int channels) {
  measure_picture(
      suite, normals, text("groupnorm-silu {}x{} {}", size.width, size.height, channels), size, channels,
      {.bytes = 6.0 * size.width * size.height * channels}, [&](Pass& pass, Value in) {
        pass.group_norm(
            {in, 32, {normals.tensor(1, channels), normals.tensor(1, channels)}, Activation::kSilu});
      });
}

#ifdef FUSELINE_CUDA
void measure_attention_backward(BenchSuite& suite, Normals& normals, AttentionSize size) {
  const auto [count, heads, length, head_size] = size;
  const std::string name = text("attention-backward b{} h{} n{} d{}", count, heads, length, head_size);
  if (!is_gpu(suite.device().kind) || !suite.selects(name)) return;

  Workbench bench(suite.device().index, suite.precision());
  const int64_t rows = int64_t{count} * heads * length;
  const auto tensor = [&] {
    return FuselineHeads{bench.upload(normals.values(rows * size.head_size)), rows / count * head_size,
                         rows / count / heads * head_size, size.head_size};
  };
  const auto floats = [&] { return reinterpret_cast<float*>(bench.upload(std::vector<float>(2 * rows))); };
  const FuselineAttention op = {sizeof op, tensor(),
                                tensor(),  tensor(),
                                tensor(),  {},
                                floats(),  count,
                                heads,     length,
                                length,    heads,
                                head_size, suite.precision() == DType::kF16 ? FUSELINE_FP16 : FUSELINE_BF16};
  const FuselineAttentionGradients gradients = {sizeof gradients, tensor(), tensor(),
                                                tensor(),         tensor(), floats()};
  const auto require = [](FuselineStatus status) {
    if (status != FUSELINE_OK) fail(Code::kInternal, "{}", fuseline_last_error());
  };
  require(fuseline_attention(&op, bench.stream()));
  bench.record([&] { require(fuseline_attention_backward(&op, &gradients, bench.stream())); });
  suite.measure({.name = name, .work = {.flops = 10.0 * static_cast<double>(rows) * length * head_size}},
                [&] { return bench.replay(); });
}

// In place, so it is the direct op and no pass.
void measure_add_rms_norm(BenchSuite& suite, Normals& normals, int rows, int columns) {
  constexpr int kSets = 16;
  const std::string name = text("add-rmsnorm {}x{}", rows, columns);
  if (!is_gpu(suite.device().kind) || !suite.selects(name)) return;

  Workbench bench(suite.device().index, suite.precision());
  const int64_t elements = int64_t{rows} * columns;
  std::array<AddRmsNorm, kSets> sets;
  for (AddRmsNorm& op : sets) {
    op = {.x = bench.upload(normals.values(elements)),
          .residual = bench.upload(normals.values(elements)),
          .weight = bench.upload(normals.values(columns)),
          .rows = rows,
          .columns = columns,
          .type = suite.precision(),
          .stream = bench.stream()};
  }
  bench.record([&] { std::ranges::for_each(sets, add_rms_norm); });
  suite.measure({.name = name, .work = {.bytes = 8.0 * static_cast<double>(elements)}, .sets = kSets},
                [&] { return bench.replay(); });
}

void measure_byte_product(BenchSuite& suite, Normals& normals, LinearSize size, ByteType type, bool fused) {
  const auto [rows, outputs, inputs] = size;
  const std::string name =
      text("{}linear-{} {}x{}x{}", fused ? "" : "unfused-", byte_type_name(type), rows, outputs, inputs);
  if (!is_gpu(suite.device().kind) || std::ranges::count(suite.info().byte_types, type) == 0 ||
      !suite.selects(name))
    return;

  Workbench bench(suite.device().index, suite.precision());
  const std::vector<float> in = normals.values(int64_t{rows} * inputs);
  record_byte_product(bench, {in, rows, kLinearSets, fused, suite.backend_options().cuda_kernels},
                      {.in = {.columns = inputs},
                       .weights = {{normals.tensor(outputs, inputs), normals.tensor(1, outputs)}},
                       .quantization = Quantization{type, Scales::kToken, std::vector<float>(inputs, 1),
                                                    std::vector<float>(inputs)}});
  suite.measure(
      {.name = name, .work = {.flops = 2.0 * rows * outputs * inputs}, .sets = kLinearSets, .aside = !fused},
      [&] { return bench.replay(); });
}

void measure_norm_to_bytes(BenchSuite& suite, Normals& normals, int rows, int columns, bool fused) {
  constexpr int kSets = 16;
  const std::string name = text("{}layernorm-quantize {}x{}", fused ? "" : "unfused-", rows, columns);
  if (!is_gpu(suite.device().kind) || !suite.selects(name)) return;

  Workbench bench(suite.device().index, suite.precision());
  const std::vector<float> in = normals.values(int64_t{rows} * columns);
  record_norm_to_bytes(bench, {in, rows, kSets, fused},
                       {normals.tensor(1, columns), normals.tensor(1, columns)});
  suite.measure({.name = name, .work = {.bytes = 3.0 * rows * columns}, .sets = kSets, .aside = !fused},
                [&] { return bench.replay(); });
}
#endif

}  // namespace

void bench_kernels(const BenchOptions& options) {
  BenchSuite suite(options);
  Normals normals;
  for (const LinearSize& size : kLinearSizes) {
    measure_linear(suite, normals, size, Activation::kNone);
    if (size.outputs == 4 * size.inputs) measure_linear(suite, normals, size, Activation::kGelu);
  }
  for (const AttentionSize& size : kAttentionSizes) measure_attention(suite, normals, size);
  measure_conv(suite, normals, {96, 128}, 512, 512);
  measure_conv(suite, normals, {192, 256}, 512, 512);
  measure_conv(suite, normals, {384, 512}, 256, 256);
  for (const int outputs : {128, 3}) measure_conv(suite, normals, {768, 1024}, 128, outputs);
  measure_group_norm(suite, normals, {384, 512}, 256);
#ifdef FUSELINE_CUDA
  // The C API knows no flags.
  setenv("FUSELINE_CUDA_KERNELS",
         suite.backend_options().cuda_kernels == CudaKernels::kSm80 ? "sm80" : "auto", 1);
  for (const AttentionSize& size : {kAttentionSizes[2], kAttentionSizes[7]})
    measure_attention_backward(suite, normals, size);
  for (const auto& [rows, columns] : {std::pair{1, 4096}, {989, 111}, {989, 4096}, {989, 8192}, {32768, 768}})
    measure_add_rms_norm(suite, normals, rows, columns);
  for (const LinearSize& size : kLinearSizes) {
    for (const ByteType type : {ByteType::kInt8, ByteType::kFp8})
      measure_byte_product(suite, normals, size, type, true);
  }
  measure_byte_product(suite, normals, kLinearSizes[1], ByteType::kInt8, false);
  for (const bool fused : {true, false}) measure_norm_to_bytes(suite, normals, 25216, 768, fused);
#endif
  suite.finish();
}

}  // namespace fuseline
