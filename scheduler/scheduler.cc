#include "scheduler/scheduler.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "scheduler/admission.h"
#include "scheduler/backlog.h"

namespace fuseline {

// Guarded by the scheduler's mutex, except that `failed` and the deadline may be read without it.
struct JobState {
  enum class Phase : uint8_t { kNew, kOpen, kEnded };

  Phase phase = Phase::kNew;
  Admission admission;
  Status status;
  std::atomic<bool> failed = false;
  int64_t holds = 0;  // The permit, and each of its items in an unfinished batch.
  int64_t waiting_items = 0;
  std::list<ItemRun> runs;
  std::vector<HeldSlot> slots;
  std::list<std::shared_ptr<Job>>::iterator place;
  std::optional<std::multimap<TimePoint, Job*>::iterator> expiry;
};

Job::Job() : state_(std::make_unique<JobState>()) {}
Job::~Job() = default;

namespace {

Status too_late() { return {Code::kDeadlineExceeded, "the call's deadline passed before it could run"}; }

// Cuts the items where the key or the executor changes. Needs no lock.
std::list<ItemRun> make_runs(Job& job, const Admission& admission, QueueId queue, TimePoint now,
                             std::span<const Item> items) {
  std::list<ItemRun> runs;
  for (auto first = items.begin(); first != items.end();) {
    const auto last = std::find_if(first, items.end(), [&](const Item& item) {
      return item.key != first->key || item.executor != first->executor;
    });
    // A later step is no call of its own, and gains nothing from a batch that ends early.
    const bool first_step = first->executor == kAnyExecutor;
    runs.push_back({.job = &job,
                    .caller = admission.caller,
                    .queue = queue,
                    .enqueued = now,
                    .items = {first, last},
                    .whole_call = first_step && last - first >= admission.inputs});
    first = last;
  }
  return runs;
}

}  // namespace

class Scheduler::Core {
 public:
  explicit Core(const Clock& clock) : clock(clock) {}

  const Clock& clock;
  std::mutex mutex;
  std::condition_variable work;
  Backlog backlog;
  std::deque<AdmissionBook> books;  // By model.
  std::list<std::shared_ptr<Job>> open_jobs;
  std::multimap<TimePoint, Job*> deadlines;
  bool closed = false;
  alignas(64) std::atomic<bool> has_waiting_items = false;  // Polled, so on a cache line of its own.

  class Step;
};

// One turn with the lock. Executors are woken and jobs are told of their end only after it is released.
class Scheduler::Core::Step {
 public:
  explicit Step(Core& core) : core_(core), lock_(core.mutex) {}
  ~Step() {
    const bool waiting = !core_.backlog.empty();
    if (core_.has_waiting_items.load(std::memory_order_relaxed) != waiting) core_.has_waiting_items = waiting;
    lock_.unlock();
    if (wake_) core_.work.notify_all();
    // Telling a job of its end may build its reply, and a query should not wait for a bulk call's.
    ended_.sort([](const auto& a, const auto& b) {
      return a->state_->admission.inputs < b->state_->admission.inputs;
    });
    for (const std::shared_ptr<Job>& job : ended_) job->on_done(job->state_->status);
  }
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;

  void add(Job& job, std::list<ItemRun>& runs) {
    JobState& state = *job.state_;
    if (state.phase != JobState::Phase::kOpen)
      fail(Code::kInternal, "items were given to a job that is not open");
    if (state.failed) return;
    // A job of many steps would otherwise keep a run for each.
    while (!state.runs.empty() && state.runs.front().left() == 0) state.runs.pop_front();
    while (!runs.empty()) {
      core_.backlog.add(runs.front());
      state.waiting_items += static_cast<int64_t>(runs.front().left());
      state.runs.splice(state.runs.end(), runs, runs.begin());
      wake_ = true;
    }
  }

  void release(Job& job) {
    --job.state_->holds;
    end_if_complete(job);
  }

  void free_slot(Job& job, HeldSlot slot) {
    if (std::erase(job.state_->slots, slot) == 0) return;
    core_.backlog.free_slot(slot);
    wake_ = true;
  }

  void cancel(Job& job, const Status& reason) {
    JobState& state = *job.state_;
    if (state.failed || state.phase == JobState::Phase::kEnded) return;
    state.status = reason.ok() ? Status{Code::kCancelled, "the call was cancelled"} : reason;
    state.failed = true;
    for (ItemRun& run : state.runs) core_.backlog.remove(run);
    state.runs.clear();
    state.waiting_items = 0;
    forget_deadline(state);
    end_if_complete(job);
  }

  void expire(TimePoint now) {
    while (!core_.deadlines.empty() && core_.deadlines.begin()->first <= now) {
      cancel(*core_.deadlines.begin()->second, too_late());
    }
  }

  std::optional<ItemBatch> take(ExecutorId executor) {
    const TimePoint now = core_.clock.now();
    expire(now);
    std::optional<ItemBatch> batch = core_.backlog.take(executor, now);
    if (batch) {
      for (const BatchEntry& entry : batch->entries) {
        --entry.job->state_->waiting_items;
        ++entry.job->state_->holds;
        if (entry.slot) entry.job->state_->slots.push_back(*entry.slot);
      }
    }
    return batch;
  }

  // Returns at once if a job is waiting to be told of its end.
  void sleep() {
    if (ended_.empty()) core_.work.wait(lock_);
  }
  bool has_ended_jobs() const { return !ended_.empty(); }
  void wake_executors() { wake_ = true; }

 private:
  void forget_deadline(JobState& state) {
    if (state.expiry) core_.deadlines.erase(*state.expiry);
    state.expiry.reset();
  }

  void end_if_complete(Job& job) {
    JobState& state = *job.state_;
    if (state.phase != JobState::Phase::kOpen || state.holds > 0 || state.waiting_items > 0) return;
    state.phase = JobState::Phase::kEnded;
    forget_deadline(state);
    while (!state.slots.empty()) free_slot(job, state.slots.back());
    core_.books[state.admission.model].leave(state.admission);
    ended_.splice(ended_.end(), core_.open_jobs, state.place);
    if (core_.closed && core_.open_jobs.empty()) wake_ = true;
  }

  Core& core_;
  std::unique_lock<std::mutex> lock_;
  std::list<std::shared_ptr<Job>> ended_;
  bool wake_ = false;
};

Permit& Permit::operator=(Permit&& other) noexcept {
  if (this != &other) {
    release();
    scheduler_ = other.scheduler_;
    job_ = std::exchange(other.job_, nullptr);
  }
  return *this;
}

void Permit::release() {
  if (job_ == nullptr) return;
  // The job may own this permit, so it is emptied before the job can end.
  Job& job = *std::exchange(job_, nullptr);
  Scheduler::Core::Step(*scheduler_->core_).release(job);
}

Scheduler::Scheduler(const Clock& clock) : core_(std::make_unique<Core>(clock)) {}

Scheduler::~Scheduler() {
  close();
  cancel_all({Code::kUnavailable, "the server stopped before the call could run"});
}

ModelId Scheduler::add_model(std::string name, const QueueLimits& limits) {
  const std::scoped_lock lock(core_->mutex);
  core_->books.emplace_back(std::move(name), limits);
  return core_->backlog.add_model();
}

QueueId Scheduler::add_queue(ModelId model, const Amount& budget, int slots) {
  const std::scoped_lock lock(core_->mutex);
  return core_->backlog.add_queue(model, budget, slots);
}

Permit Scheduler::admit(std::shared_ptr<Job> job, const Admission& admission) {
  JobState& state = *job->state_;
  const TimePoint now = core_->clock.now();
  Status refusal;
  {
    Core::Step step(*core_);
    step.expire(now);
    if (state.phase != JobState::Phase::kNew) {
      refusal = {Code::kInternal, "a job was admitted twice"};
    } else if (state.failed) {
      refusal = state.status;
    } else if (core_->closed) {
      refusal = {Code::kUnavailable, "the server is stopping; retry on another"};
    } else if (admission.deadline <= now) {
      refusal = too_late();
    } else {
      refusal = core_->books.at(admission.model).enter(admission);
    }
    if (refusal.ok()) {
      Job* admitted = job.get();
      state.phase = JobState::Phase::kOpen;
      state.admission = admission;
      state.holds = 1;
      state.place = core_->open_jobs.insert(core_->open_jobs.end(), std::move(job));
      if (admission.deadline != kNoDeadline)
        state.expiry = core_->deadlines.emplace(admission.deadline, admitted);
      return {this, admitted};
    }
  }
  // Unwinding is slow, and under overload frequent, so it happens without the lock.
  throw Error(refusal.code, refusal.message);
}

void Scheduler::enqueue(Job& job, QueueId queue, std::span<const Item> items) {
  std::list<ItemRun> runs = make_runs(job, job.state_->admission, queue, core_->clock.now(), items);
  Core::Step(*core_).add(job, runs);
}

void Scheduler::submit(Permit permit, QueueId queue, std::span<const Item> items) {
  if (permit.job_ == nullptr) fail(Code::kInternal, "items were submitted with an empty permit");
  Job& job = *permit.job_;
  try {
    std::list<ItemRun> runs = make_runs(job, job.state_->admission, queue, core_->clock.now(), items);
    Core::Step step(*core_);
    step.add(job, runs);
    step.release(*std::exchange(permit.job_, nullptr));
  } catch (...) {
    // The permit is about to go, and the job must not end as a success without its items.
    cancel(job, current_status());
  }
}

void Scheduler::free_slot(Job& job, const HeldSlot& slot) { Core::Step(*core_).free_slot(job, slot); }

void Scheduler::cancel(Job& job, const Status& reason) { Core::Step(*core_).cancel(job, reason); }

bool Scheduler::wanted(Job& job) {
  const JobState& state = *job.state_;
  if (state.failed) return false;
  if (state.admission.deadline == kNoDeadline || core_->clock.now() < state.admission.deadline) return true;
  cancel(job, too_late());
  return false;
}

std::optional<ItemBatch> Scheduler::try_pull(ExecutorId executor) {
  return Core::Step(*core_).take(executor);
}

std::optional<ItemBatch> Scheduler::pull(ExecutorId executor) {
  while (true) {
    // A new step begins whenever jobs have expired, so that they are told before this thread sleeps.
    Core::Step step(*core_);
    while (!step.has_ended_jobs()) {
      if (std::optional<ItemBatch> batch = step.take(executor)) return batch;
      if (core_->closed && core_->open_jobs.empty()) return std::nullopt;
      step.sleep();
    }
  }
}

bool Scheduler::has_waiting_items() const { return core_->has_waiting_items; }

void Scheduler::finish(const ItemBatch& batch, Duration device_time, const Status& status) {
  Core::Step step(*core_);
  core_->backlog.charge(batch, device_time);
  for (const BatchEntry& entry : batch.entries) {
    if (!status.ok()) step.cancel(*entry.job, status);
    step.release(*entry.job);
  }
}

void Scheduler::close() {
  Core::Step step(*core_);
  core_->closed = true;
  step.wake_executors();
}

void Scheduler::cancel_all(const Status& reason) {
  Core::Step step(*core_);
  for (auto job = core_->open_jobs.begin(); job != core_->open_jobs.end();) step.cancel(**job++, reason);
}

ModelLoad Scheduler::load(ModelId model) const {
  const std::scoped_lock lock(core_->mutex);
  const AdmissionBook::Holding& held = core_->books.at(model).total();
  return {.calls = held.calls,
          .inputs = held.inputs,
          .bytes = held.bytes,
          .waiting_items = core_->backlog.waiting_items(model),
          .used_slots = core_->backlog.used_slots(model)};
}

}  // namespace fuseline
