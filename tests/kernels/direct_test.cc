// The ops that run on a caller's stream and memory.
#include "kernels/include/direct.h"

#include <cmath>
#include <random>
#include <tuple>

#include "kernels/gpu/host/workbench.h"
#include "tests/kernels/fixtures.h"

namespace fuseline {
namespace {

// A matrix on the device, `offset` elements into its memory, with a value around its rows that must stay.
class Fenced {
 public:
  Fenced(Workbench& bench, const AddRmsNorm& op, int rows, int offset, float deviation, std::mt19937& random)
      : bench_(bench), columns_(op.columns), stride_(op.stride), offset_(offset) {
    std::vector<float> values(offset + rows * stride_ + 16, kFence);
    std::normal_distribution<float> normal(0, deviation);
    std::vector<float> table(columns_ + 1000);
    for (float& value : table) value = normal(random);
    for (int r = 0; r < rows; ++r) std::copy_n(&table[random() % 1000], columns_, &values[index(r, 0)]);
    memory_ = bench.upload(values);
    before_ = bench.download(memory_, values.size());
  }

  void* data() const { return memory_ + offset_; }
  void download() { after_ = bench_.download(memory_, before_.size()); }
  double before(int row, int column) const { return before_[index(row, column)]; }
  double after(int row, int column) const { return after_[index(row, column)]; }
  bool is_unchanged() const { return before_ == after_; }
  bool fence_holds() const {
    return std::ranges::equal(before_, after_,
                              [](float was, float is) { return was != kFence || is == kFence; });
  }

 private:
  static constexpr float kFence = 16384;

  size_t index(int row, int column) const { return offset_ + row * stride_ + column; }

  Workbench& bench_;
  int columns_, stride_, offset_;
  uint16_t* memory_ = nullptr;
  std::vector<float> before_, after_;
};

struct Trial {
  std::array<int, 3> offsets{};  // Of x, the residual and the weight.
  int padding = 0;               // After each row.
  bool gemma = false;
  float deviation = 1;
  DType type = DType::kF16;
};

void expect_right(int rows, int columns, const Trial& trial) {
  Workbench bench(0, trial.type);
  AddRmsNorm op = {.rows = rows,
                   .columns = columns,
                   .stride = columns + trial.padding,
                   .type = trial.type,
                   .gemma = trial.gemma,
                   .stream = bench.stream()};
  std::mt19937 random(rows * columns);
  Fenced x(bench, op, rows, trial.offsets[0], trial.deviation, random);
  Fenced residual(bench, op, rows, trial.offsets[1], trial.deviation, random);
  Fenced weight(bench, op, 1, trial.offsets[2], 1, random);
  op.x = x.data();
  op.residual = residual.data();
  op.weight = weight.data();
  add_rms_norm(op);
  for (Fenced* matrix : {&x, &residual, &weight}) matrix->download();

  const double tolerance = trial.type == DType::kF16 ? 1e-3 : 8e-3;  // bf16 has three bits fewer.
  const auto is_near = [&](double value, double right) {
    return std::abs(value - right) <= tolerance + tolerance * std::abs(right);
  };
  int wrong = 0;
  for (int r = 0; r < rows; ++r) {
    const auto sum = [&](int c) { return x.before(r, c) + residual.before(r, c); };
    double squares = 0;
    for (int c = 0; c < columns; ++c) squares += sum(c) * sum(c);
    const double scale = 1 / std::sqrt(squares / columns + op.epsilon);
    for (int c = 0; c < columns; ++c) {
      const double gain = weight.before(0, c) + (trial.gemma ? 1 : 0);
      wrong += is_near(residual.after(r, c), sum(c)) && is_near(x.after(r, c), sum(c) * scale * gain) ? 0 : 1;
    }
  }
  EXPECT_EQ(wrong, 0);
  EXPECT_TRUE(x.fence_holds() && residual.fence_holds() && weight.is_unchanged());
}

class GpuAddRmsNorm : public GpuTest, public testing::WithParamInterface<std::tuple<int, int>> {};

TEST_P(GpuAddRmsNorm, Matches) {
  const std::array<Trial, 6> trials = {{
      {},
      {.gemma = true, .deviation = 300},           // Its squares would overflow fp16.
      {.offsets = {1, 3, 5}, .deviation = 1e-3F},  // Epsilon counts.
      {.offsets = {0, 0, 1}, .padding = 8, .gemma = true},
      {.padding = 3},
      {.padding = 8, .gemma = true, .type = DType::kBF16},
  }};
  for (size_t i = 0; i < trials.size(); ++i) {
    SCOPED_TRACE(text("trial {}", i));
    expect_right(std::get<0>(GetParam()), std::get<1>(GetParam()), trials[i]);
  }
}

std::string size_name(const testing::TestParamInfo<std::tuple<int, int>>& info) {
  const auto [rows, columns] = info.param;
  return text("{}{}x{}", rows == 19 ? "small_" : "", rows, columns);
}

INSTANTIATE_TEST_SUITE_P(Direct, GpuAddRmsNorm,
                         testing::Combine(testing::Values(1, 19, 99, 989),
                                          testing::Values(111, 500, 1024, 3072, 4096, 8192)),
                         size_name);

TEST(AddRmsNormTest, RefusesWhatItCannotRun) {
  const auto refused = [](const std::string& part, const AddRmsNorm& op) {
    expect_error(Code::kInvalidArgument, part, [&] { add_rms_norm(op); });
  };
  refused("fp16 or bf16, not fp32", {.rows = 1, .columns = 8, .type = DType::kF32});
  refused("1 to 16384 columns", {.rows = 1, .columns = 16385});
  refused("a stride of 7", {.rows = 2, .columns = 8, .stride = 7});
  refused("must not be null", {.rows = 1, .columns = 8});
  EXPECT_NO_THROW(add_rms_norm({.rows = 0, .columns = 8}));
}

}  // namespace
}  // namespace fuseline
