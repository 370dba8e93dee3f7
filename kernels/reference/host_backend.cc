#include "kernels/reference/host_backend.h"

#include "base/status.h"

namespace fuseline {

void HostBackend::submit(Program& program, const Batch& batch) {
  if (result_) fail(Code::kInternal, "{} takes one batch at a time; wait for the last one first", info_.id);
  auto& host_program = dynamic_cast<HostProgram&>(program);
  const BatchShape shape = host_program.rules().check(batch);
  Stopwatch stopwatch;
  host_program.rules().note_started(batch);
  result_ = host_program.run(batch, shape);
  if (host_program.rules().chooses()) {
    for (const Sequence& sequence : batch.sequences)
      result_->tokens.push_back(host_program.cache()->choice(sequence));
  }
  result_->device_seconds = stopwatch.lap();
  last_program_ = &host_program;
  last_batch_ = batch;
}

BatchResult HostBackend::wait() {
  if (!result_) fail(Code::kInternal, "{} has no batch to wait for", info_.id);
  BatchResult result = std::move(*result_);
  result_.reset();
  check_guards();
  return result;
}

double HostBackend::replay() {
  if (last_program_ == nullptr) fail(Code::kInternal, "{} has no batch to replay", info_.id);
  submit(*last_program_, last_batch_);
  return wait().device_seconds;
}

}  // namespace fuseline
