// A device that runs passes. One thread at a time may use a back end and its programs; back ends share
// nothing.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/status.h"
#include "kernels/include/batch.h"
#include "kernels/include/chooser.h"
#include "kernels/include/pass.h"

namespace fuseline {

struct DeviceInfo {
  std::string id;                    // "cpu", "cuda:0" or "reference".
  std::string name;                  // The hardware, as its maker names it.
  std::vector<DType> precisions;     // What it computes in, the default first.
  std::vector<ByteType> byte_types;  // Those that a `Linear` may be quantised to.
  int in_flight = 1;                 // How many batches may be submitted and not yet waited for.
  Capacity batch;                    // A batch size that suits it.
  // The key of its tuning entries: "sm_90 kernels=sm90 multiprocessors=132". Empty if it has no kernels to
  // choose among.
  std::string architecture;
  std::string software;  // For reports: the versions of its driver and toolkit.
  // These kernels have never been checked on such hardware, so a model's are checked before it serves.
  bool untried = false;
};

// `kAuto` takes those that suit the GPU. `kSm80` takes the ones for any GPU since Ampere, on Hopper too.
enum class CudaKernels : uint8_t { kAuto, kSm80 };

// What FUSELINE_CUDA_KERNELS names, for callers that have no flags. Throws kInvalidArgument for other text.
CudaKernels cuda_kernels_of_environment();

struct BackendOptions {
  int threads = 1;  // For a CPU.
  // An input gives the same bits in any batch. False lets a back end give that up for speed.
  bool deterministic = true;
  // For checks: every value gets memory of its own between guard regions, filled with NaN before each batch,
  // and `wait` throws kInternal if a guard changed.
  bool guarded = false;
  // For measurements of accuracy: a CPU takes FP8 steps too. It rounds as they do, and multiplies in fp32.
  bool imitates_fp8 = false;
  CudaKernels cuda_kernels = CudaKernels::kAuto;
  std::shared_ptr<const tuning::Chooser> chooser;  // Null for `tuning::built_in_chooser`.
};

// A pass made ready for one back end: kernels chosen, weights packed. It must not outlive that back end, nor
// be destroyed with a batch in flight.
class Program {
 public:
  virtual ~Program() = default;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual const DeviceInfo& info() const = 0;

  // Bytes of weights and working memory held on the device. Any thread may ask.
  virtual int64_t memory_bytes() const = 0;

  // Call with nothing in flight. Releases the checkpoint's pages as it packs them. All programs share one
  // arena, which grows here and nowhere else. Throws kUnsupported for what it cannot run, naming the op, and
  // kResourceExhausted.
  virtual std::unique_ptr<Program> prepare(const Pass& pass, DType precision, const Capacity& capacity) = 0;

  // For `Capacity::cache`. Call with nothing in flight. If `guarded`, its keys and values start as NaN.
  // Throws kUnsupported and kResourceExhausted.
  virtual std::unique_ptr<KvCache> reserve_cache(const CacheShape& /*shape*/, DType /*precision*/) {
    fail(Code::kUnsupported, "{} cannot generate text; use --device cpu", info().id);
  }

  // Starts a batch; a CPU also finishes it. Throws kInvalidArgument, having started nothing, for a batch that
  // breaks the capacity or an op's contract, and kUnavailable if the device failed.
  virtual void submit(Program& program, const Batch& batch) = 0;

  // Whether `wait` would return at once.
  virtual bool finished() = 0;

  // The result of the oldest batch in flight. Throws kUnavailable if the device failed.
  virtual BatchResult wait() = 0;

  // For benchmarks: runs the last batch again on the inputs that it left on the device, with no copies, and
  // returns the seconds. Call it with nothing in flight, while that batch's program and views are alive.
  virtual double replay() = 0;
};

}  // namespace fuseline
