#include "kernels/include/self_check.h"

#include "base/status.h"
#include "kernels/check/check.h"
#include "kernels/check/stand_in.h"

namespace fuseline {

void check_kernels_for(const Pass& pass, DType precision, const OpenBackend& open, BackendOptions options) {
  const auto steering = std::make_shared<tuning::Steering>(options.chooser);
  options.chooser = steering;
  options.guarded = true;
  const std::unique_ptr<Backend> backend = open(options);
  const DeviceInfo& device = backend->info();
  check::Answers answers(check::stand_in_to_check(pass), options.threads);
  std::string failure;
  try {
    failure = check::run_cases(*backend, {&answers, 1},
                               {.precision = precision,
                                .most_tokens = device.batch.tokens,
                                .steering = steering.get(),
                                .same_bits = false})
                  .failure;
  } catch (const Error& error) {
    if (error.code() != Code::kInternal && error.code() != Code::kUnavailable) throw;
    failure = error.what();
  }
  if (failure.empty()) return;
  fail(
      Code::kInternal,
      "this model's kernels failed their check on {} ({}; {}), so it is not served: its numbers would be "
      "wrong. "
      "Run fuseline tune with the model, which drops faulty kernels if others work, or use --device cpu, and "
      "please report what fuseline check prints. The check found:\n{}",
      device.id, device.name, device.architecture, failure);
}

}  // namespace fuseline
