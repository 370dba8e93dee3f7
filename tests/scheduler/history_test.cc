// Nothing is lost or doubled: random histories of everything that callers and executors can do, each checked
// after every step against plain books of what should have happened.
#include <map>
#include <optional>
#include <set>

#include "tests/scheduler/fixture.h"
#include "tests/scheduler/seeded.h"

namespace fuseline {
namespace {

struct BookedJob : FakeJob {
  Admission admission;
  std::optional<Permit> permit;
  std::map<int64_t, std::pair<QueueId, Item>> waiting;  // By index.
  int64_t items = 0;
  int running = 0;
  std::optional<Code> failure;  // The first.

  bool is_open() const { return permit || running > 0 || !waiting.empty(); }
  void fail_with(Code code) {
    if (is_open() && !failure) failure = code;
    waiting.clear();
  }
};

class History {
 public:
  static constexpr int kExecutors = 3;

  explicit History(Dice& dice) : dice_(dice) {
    for (int count = dice.between(1, 3); count > 0; --count) {
      const ModelId model = scheduler_.add_model("tiny", limits_);
      queues_.emplace_back();
      for (int passes = dice.between(1, 2); passes > 0; --passes) {
        budgets_.push_back({dice.between(1, 200), dice.between(1, 12), dice.between(50, 500)});
        queues_.back().push_back(scheduler_.add_queue(model, budgets_.back()));
      }
    }
  }
  // Also after a failed check, as the scheduler must outlive its permits and batches.
  ~History() { let_go(); }

  void step() {
    static constexpr void (History::* kActions[])() = {
        &History::admit,   &History::admit,  &History::prepare, &History::prepare,
        &History::prepare, &History::pull,   &History::pull,    &History::finish,
        &History::finish,  &History::cancel, &History::wait};
    (this->*dice_.pick(kActions))();
    check_books();
  }

  void close() {
    scheduler_.close();
    closed_ = true;
    if (dice_.one_in(2)) return;
    scheduler_.cancel_all({Code::kUnavailable, "stopped"});
    for (const auto& job : open_) job->fail_with(Code::kUnavailable);
  }

  // Returns the ways in which jobs were refused or ended.
  std::set<Code> run_out() {
    for (int round = 0; !open_.empty() && round < 1000; ++round) {
      let_go();
      for (ExecutorId executor = 0; executor < kExecutors; ++executor) pull_for(executor);
      check_books();
    }
    EXPECT_TRUE(open_.empty());
    for (const auto& job : ended_) {
      EXPECT_EQ(job->endings, 1);
      EXPECT_EQ(job.use_count(), 1) << "the scheduler still holds a job that has ended";
      outcomes_.insert(job->status.code);
    }
    return outcomes_;
  }

 private:
  static BookedJob& job_of(const BatchEntry& entry) { return static_cast<BookedJob&>(*entry.job); }

  void admit() {
    const auto job = std::make_shared<BookedJob>();
    job->admission = {.model = dice_.between(0, static_cast<int>(queues_.size()) - 1),
                      .caller = static_cast<CallerId>(dice_.between(0, 3)),
                      .inputs = dice_.between(1, 6),
                      .bytes = dice_.between(0, 100),
                      .deadline = dice_.one_in(3) ? clock_.now() + dice_.between(1, 20) * 1ms : kNoDeadline};
    const Status status = status_of([&] { job->permit = scheduler_.admit(job, job->admission); });
    expire();
    if (status.ok()) {
      EXPECT_FALSE(closed_);
      open_.push_back(job);
    } else {
      EXPECT_EQ(status.code, closed_ ? Code::kUnavailable : Code::kResourceExhausted);
      EXPECT_EQ(job->endings, 0);
      outcomes_.insert(status.code);
    }
  }

  // Gives a job some items, and may say that they are its last.
  void prepare() {
    if (open_.empty()) return;
    BookedJob& job = *dice_.pick(open_);
    if (!job.permit) return;
    const auto [queue, items] = book_items(job);
    if (dice_.one_in(3)) return scheduler_.enqueue(job, queue, items);
    scheduler_.submit(std::move(*job.permit), queue, items);
    job.permit.reset();
  }

  std::pair<QueueId, std::vector<Item>> book_items(BookedJob& job) {
    const QueueId queue = dice_.pick(queues_[job.admission.model]);
    std::vector<Item> items(dice_.between(0, 8));
    for (Item& item : items) {
      item = {.index = job.items++,
              .amount = {dice_.between(0, dice_.one_in(4) ? 100 : 5), 1, dice_.between(0, 60)},
              .key = dice_.one_in(5) ? 1U : 0U,
              .executor = dice_.one_in(8) ? dice_.between(0, kExecutors - 1) : kAnyExecutor};
      if (!job.failure) job.waiting[item.index] = {queue, item};
    }
    return {queue, items};
  }

  void pull() { pull_for(dice_.between(0, kExecutors - 1)); }

  void pull_for(ExecutorId executor) {
    const auto suits = [&](const Item& item) {
      return item.executor == executor || item.executor == kAnyExecutor;
    };
    const std::optional<ItemBatch> batch = scheduler_.try_pull(executor);
    expire();
    if (!batch) {
      for (const auto& job : open_) {
        for (const auto& [index, place] : job->waiting) EXPECT_FALSE(suits(place.second)) << "a device idles";
      }
      return;
    }
    Amount total;
    for (const BatchEntry& entry : batch->entries) {
      const auto booked = job_of(entry).waiting.extract(entry.item.index);
      ++job_of(entry).running;
      EXPECT_TRUE(booked) << "an item runs twice, or after its job has failed";
      if (!booked) continue;
      const auto& [queue, item] = booked.mapped();
      EXPECT_TRUE(queue == batch->queue && item.key == batch->key && suits(item));
      total = total + item.amount;
    }
    EXPECT_TRUE(total.fits(batch->total) && batch->total.fits(total));
    EXPECT_TRUE(batch->entries.size() == 1 ||
                (batch->entries.size() > 1 && total.fits(budgets_[batch->queue])));
    running_.push_back(*batch);
  }

  // Any batch, after which a job may take a further step.
  void finish() {
    if (running_.empty()) return;
    std::swap(dice_.pick(running_), running_.back());
    if (dice_.one_in(4)) {
      BookedJob& job = job_of(dice_.pick(running_.back().entries));
      const auto [queue, items] = book_items(job);
      scheduler_.enqueue(job, queue, items);
    }
    finish_last(dice_.one_in(20) ? Code::kInternal : Code::kOk);
  }

  void finish_last(Code code) {
    scheduler_.finish(running_.back(), dice_.between(0, 5) * 1ms, {code, ""});
    for (const BatchEntry& entry : running_.back().entries) {
      if (code != Code::kOk) job_of(entry).fail_with(code);
      --job_of(entry).running;
    }
    running_.pop_back();
  }

  void cancel() {
    auto& jobs = dice_.one_in(3) ? open_ : ended_;
    if (jobs.empty()) return;
    BookedJob& job = *dice_.pick(jobs);
    scheduler_.cancel(job, {Code::kCancelled, "gone"});
    job.fail_with(Code::kCancelled);
  }

  void wait() { clock_.advance(dice_.between(0, 4) * 1ms); }

  // The scheduler has no timer, and looks at deadlines when it admits or is pulled from.
  void expire() {
    for (const auto& job : open_) {
      if (job->admission.deadline <= clock_.now()) job->fail_with(Code::kDeadlineExceeded);
    }
  }

  void let_go() {
    for (const auto& job : open_) job->permit.reset();
    while (!running_.empty()) finish_last(Code::kOk);
  }

  void check_books() {
    std::vector<ModelLoad> loads(queues_.size());
    for (const auto& job : open_) {
      EXPECT_EQ(job->endings, job->is_open() ? 0 : 1);
      if (!job->is_open()) {
        EXPECT_EQ(job->status.code, job->failure.value_or(Code::kOk));
        ended_.push_back(job);
        continue;
      }
      ModelLoad& load = loads[job->admission.model];
      load = {load.calls + 1, load.inputs + job->admission.inputs, load.bytes + job->admission.bytes,
              load.waiting_items + std::ssize(job->waiting)};
    }
    std::erase_if(open_, [](const auto& job) { return !job->is_open(); });

    const auto fields = [](const ModelLoad& l) {
      return std::tuple(l.calls, l.inputs, l.bytes, l.waiting_items);
    };
    for (ModelId model = 0; const ModelLoad& load : loads) {
      EXPECT_EQ(fields(scheduler_.load(model++)), fields(load));
      EXPECT_TRUE(load.inputs <= limits_.max_inputs && load.bytes <= limits_.max_bytes);
    }
    EXPECT_EQ(scheduler_.has_waiting_items(), std::ranges::any_of(loads, &ModelLoad::waiting_items));
  }

  Dice& dice_;
  const QueueLimits limits_ = {dice_.between(6, 60), dice_.between(100, 1000)};
  FakeClock clock_;
  Scheduler scheduler_{clock_};
  std::vector<std::vector<QueueId>> queues_;  // By model.
  std::vector<Amount> budgets_;               // By queue.
  std::vector<std::shared_ptr<BookedJob>> open_;
  std::vector<std::shared_ptr<BookedJob>> ended_;
  std::vector<ItemBatch> running_;
  std::set<Code> outcomes_;
  bool closed_ = false;
};

TEST(Property, EveryItemRunsOnceAndEveryJobEndsOnceWithItsFirstFailure) {
  std::set<Code> seen;
  for_seeds([&](Dice& dice) {
    History history(dice);
    const int closing = dice.between(200, 400);
    for (int step = 0; step < 300 && !HasFailure(); ++step) {
      if (step == closing) history.close();
      history.step();
    }
    if (HasFailure()) return;
    seen.merge(history.run_out());
  });
  if (HasFailure()) return;
  EXPECT_EQ(seen, (std::set{Code::kOk, Code::kResourceExhausted, Code::kDeadlineExceeded, Code::kCancelled,
                            Code::kUnavailable, Code::kInternal}));
}

}  // namespace
}  // namespace fuseline
