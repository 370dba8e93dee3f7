// One device, and the thread that feeds it.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/thread_pool.h"
#include "engine/batch_forecast.h"
#include "engine/batching.h"
#include "engine/kernel_sampler.h"
#include "engine/watchdog.h"

namespace fuseline {

// Everything that touches the back end runs on the executor's thread, loading too: a CPU's team of
// threads and a GPU's context belong to the thread that first used them.
class Executor {
 public:
  struct Shared {
    Scheduler& scheduler;
    const EngineOptions& options;
    Watchdog& watchdog;
    ThreadPool& replies;  // Ends the calls of large batches, while the device runs on.
    std::function<void(const Status&)> on_fault;  // The device can run nothing more.
  };

  Executor(ExecutorId id, const Device& device, Shared shared);

  const DeviceInfo& device() const { return backend_->info(); }
  bool on_host() const { return !is_gpu(kind_); }
  DeviceStats stats() const;

  // Only before `start`. Throws as `Backend::reserve_cache`.
  std::unique_ptr<KvCache> reserve_cache(const CacheShape& shape, DType precision);
  // Packs the pass and runs a first batch through it. Only before `start`.
  std::unique_ptr<Program> prepare(const LoadedModel& model, const LoadedPass& loaded, const Pass& pass);

  // Serves these models' queues until the scheduler is closed and every call has ended.
  void start(const std::vector<std::unique_ptr<LoadedModel>>& models);
  // Waits for that.
  void join() const;

 private:
  struct Lane {
    const ModelInfo* model = nullptr;
    const LoadedPass* pass = nullptr;
    KernelSampler sampler;
    RunForecast forecast;
  };
  struct Flight {
    ItemBatch batch;
    bool timed = false;
    Watchdog::Ticket ticket;
  };

  std::future<void> post(std::function<void()> work);
  GenerateCall::Runner runner() const { return {shared_.scheduler, device().in_flight}; }
  void serve();
  bool next_is_due() const;
  void launch(ItemBatch batch);
  void land();
  void report(const ItemBatch& batch, const Lane& lane, const BatchResult& result) const;
  Watchdog::Ticket watch(ItemBatch batch, DeviceKind slow_as);
  void abandon(const Flight& flight);  // Call it inside a catch block.

  const ExecutorId id_;
  const DeviceKind kind_;
  const Shared shared_;
  std::unique_ptr<Backend> backend_;
  std::unordered_map<QueueId, Lane> lanes_;
  std::deque<Flight> flights_;  // The oldest first.
  TimePoint running_since_;     // Of the oldest.
  LaunchForecast launches_;
  BatchInputs inputs_;
  TokenTimes token_times_;  // Of the last batch.
  std::atomic<double> busy_seconds_ = 0;
  std::shared_future<void> serving_;
  ThreadPool thread_;  // Last, so that it is joined first.
};

}  // namespace fuseline
