// Admission, batching, deadlines and fairness. The scheduler has no thread and no timer: callers push,
// executors pull, and each step takes one lock once. Everything here is thread-safe.
//
//   caller:    Permit permit = scheduler.admit(job, {...});     // before any preprocessing
//              scheduler.submit(std::move(permit), queue, items);
//   executor:  while (auto batch = scheduler.pull(id)) { run(*batch); scheduler.finish(*batch, time); }
//   then:      job->on_done(status)
//
// An executor keeps two batches in flight by calling `try_pull` while one runs, and `pull` only when it has
// none (or has another thread finish them). A job takes a further step by calling `enqueue` before the batch
// that holds its last step is finished.
//
// Models share device time equally, as do the queues of one model and the callers of one queue; a share that
// is not used is not saved up. Among one caller's calls, short ones pass long ones but cannot starve them.
//
// A batch is filled to its budget, with one exception. If fair order puts all waiting queries (calls of at
// most a sixteenth of the budget) within its first eighth, it ends there, unless its queue's last batch did
// too.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "base/clock.h"
#include "base/status.h"
#include "scheduler/job.h"

namespace fuseline {

// What one model may hold between admission and the end of its calls. A caller must leave free a quarter of
// what it holds, so a bulk job cannot fill the last places and shut out the others.
struct QueueLimits {
  int64_t max_inputs = 16384;            // --max-queued-inputs
  int64_t max_bytes = int64_t{1} << 30;  // --max-queued-bytes
};

struct Admission {
  ModelId model = 0;
  CallerId caller = 0;
  int64_t inputs = 1;
  int64_t bytes = 0;  // The memory that the call holds while it waits.
  TimePoint deadline = kNoDeadline;
};

struct ModelLoad {
  int64_t calls = 0;  // Admitted and not yet ended, with their `inputs` and `bytes`.
  int64_t inputs = 0;
  int64_t bytes = 0;
  int64_t waiting_items = 0;  // Enqueued and not yet in a batch.
  int64_t used_slots = 0;     // Of all executors.
};

class Scheduler;

// Holds an admitted job open while its items are being prepared. Tasks that prepare one job in parallel share
// it through a shared_ptr. If they fail, they `cancel` the job before dropping it.
class Permit {
 public:
  Permit() = default;
  Permit(Permit&& other) noexcept : scheduler_(other.scheduler_), job_(std::exchange(other.job_, nullptr)) {}
  Permit& operator=(Permit&& other) noexcept;
  ~Permit() { release(); }

  // Says that no more items will come through this permit. May run the job's `on_done`.
  void release();

 private:
  friend class Scheduler;
  Permit(Scheduler* scheduler, Job* job) : scheduler_(scheduler), job_(job) {}

  Scheduler* scheduler_ = nullptr;
  Job* job_ = nullptr;
};

class Scheduler {
 public:
  explicit Scheduler(const Clock& clock = Clock::real());
  // Permits must be gone and batches finished. Jobs that still wait end with kUnavailable.
  ~Scheduler();

  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  // `name` appears in refusals.
  ModelId add_model(std::string name, const QueueLimits& limits = {});
  // One for each of a model's passes. `budget` is the most that a batch holds; set all three amounts.
  // With `slots`, each executor has that many, and an item waits until the one that pulls it has one free.
  QueueId add_queue(ModelId model, const Amount& budget, int slots = 0);

  // Takes the job's place in the queue, or throws at once, and `on_done` never runs: kResourceExhausted if
  // the queue is full, kInvalidArgument if even an empty one could not hold it, kDeadlineExceeded,
  // kUnavailable after `close`, or the reason that the job was already cancelled for.
  [[nodiscard]] Permit admit(std::shared_ptr<Job> job, const Admission& admission);

  // Adds items to a job that is held open by its permit or by an unfinished batch. They may be spread over
  // many batches and executors. If the job has failed they are dropped.
  void enqueue(Job& job, QueueId queue, std::span<const Item> items);
  // `enqueue`, then release the permit. If that fails, so does the job.
  void submit(Permit permit, QueueId queue, std::span<const Item> items);

  // Gives back a slot of a job that is still open. Those that it holds at its end come back by themselves.
  void free_slot(Job& job, const HeldSlot& slot);

  // Fails a job, for a caller that has gone, a bad input or a bad result. Its waiting items are dropped at
  // once; batches that hold others run on. Does nothing if the job has already failed or ended.
  void cancel(Job& job, const Status& reason);
  // False if the job has failed or, failing it now, if its deadline has passed. Takes no lock while it is
  // true, so ask before each costly piece of preprocessing.
  bool wanted(Job& job);

  // The next batch, made of whatever waits now; expired items are never in it. `try_pull` returns nothing if
  // none waits. `pull` sleeps until one does, and returns nothing once `close` was called and all jobs have
  // ended.
  std::optional<ItemBatch> try_pull(ExecutorId executor);
  std::optional<ItemBatch> pull(ExecutorId executor);
  // Whether any item waited a moment ago. It takes no lock, so an executor can poll it and hold up no caller.
  bool has_waiting_items() const;

  // Call once for each batch, from any thread, after its results are written to its jobs. Charges
  // `device_time` and ends the jobs that are complete. A `status` that is not ok fails every job in the
  // batch.
  void finish(const ItemBatch& batch, Duration device_time, const Status& status = {});

  // Refuses new jobs. Those already admitted run to their end, unless `cancel_all` follows.
  void close();
  void cancel_all(const Status& reason);

  ModelLoad load(ModelId model) const;

 private:
  friend class Permit;
  class Core;
  std::unique_ptr<Core> core_;
};

}  // namespace fuseline
