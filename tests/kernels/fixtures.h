// What the kernel tests share.
#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <string>
#include <string_view>

#include "base/status.h"
#include "kernels/check/cases.h"
#include "kernels/include/devices.h"

namespace fuseline {

inline constexpr Device kCpu{DeviceKind::kCpu};
inline constexpr Device kCuda{DeviceKind::kCuda};
inline constexpr Device kHip{DeviceKind::kHip};
inline constexpr Device kReference{DeviceKind::kReference};

// `open_backend`, with the kernels that FUSELINE_CUDA_KERNELS names.
inline std::unique_ptr<Backend> open_tested(const Device& device, BackendOptions options = {}) {
  options.cuda_kernels = cuda_kernels_of_environment();
  return open_backend(device, options);
}

class CpuTest : public testing::Test {
 protected:
  void SetUp() override {
    try {
      open_backend(kCpu);
    } catch (const Error& error) {
      if (error.code() != Code::kUnsupported) throw;
      GTEST_SKIP() << error.what();
    }
  }
};

// A GPU that is present but unusable fails the test.
class CudaTest : public testing::Test {
 protected:
  void SetUp() override {
    const DeviceChoice choice = choose_devices("auto");
    if (choice.devices.front().kind != DeviceKind::kCuda) GTEST_SKIP() << "no GPU: " << choice.reason;
  }
};

// The same for a GPU of any maker.
class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    const DeviceChoice choice = choose_devices("auto");
    if (!is_gpu(choice.devices.front().kind)) GTEST_SKIP() << "no GPU: " << choice.reason;
  }
};

inline const check::Case& case_named(std::string_view name) {
  for (const check::Case& each : check::all_cases()) {
    if (each.name == name) return each;
  }
  fail(Code::kNotFound, "there is no case named {}", name);
}

// Expects `call` to throw an `Error` with this code, whose message holds `part`.
template <typename Call>
void expect_error(Code code, const std::string& part, const Call& call) {
  try {
    call();
    ADD_FAILURE() << "nothing was thrown, but this was expected: " << part;
  } catch (const Error& error) {
    EXPECT_EQ(code_name(error.code()), code_name(code)) << error.what();
    EXPECT_THAT(error.what(), testing::HasSubstr(part));
  }
}

}  // namespace fuseline
