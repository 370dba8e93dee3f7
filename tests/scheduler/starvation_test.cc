// Nothing starves: among random clients that never let up, every call ends.
#include "tests/scheduler/fixture.h"
#include "tests/scheduler/seeded.h"

namespace fuseline {
namespace {

constexpr int kBudgetRows = 64;
constexpr int kMostClients = 8;
constexpr int kMostCallsInFlight = 6;  // For one client.

// Sends the same call again as soon as one ends.
struct Regular {
  ModelId model = 0;
  QueueId queue = 0;
  std::optional<CallerId> caller;  // Without one, it connects anew for each call.
  std::vector<Item> items;
  std::vector<std::shared_ptr<FakeJob>> calls;
};

class Crowd {
 public:
  explicit Crowd(Dice& dice) {
    std::vector<std::pair<ModelId, QueueId>> queues;
    for (int count = dice.between(1, 3); count > 0; --count) {
      const ModelId model =
          queues.empty() || dice.one_in(2) ? scheduler_.add_model("tiny") : queues.back().first;
      queues.emplace_back(model, scheduler_.add_queue(model, {kBudgetRows, dice.between(1, 8), kPlenty}));
      batch_times_.push_back(dice.between(1, 4) * 1ms);
    }
    for (int count = dice.between(2, kMostClients); count > 0; --count) {
      Regular& client = clients_.emplace_back();
      std::tie(client.model, client.queue) = dice.pick(queues);
      if (!dice.one_in(4)) client.caller = dice.between(0, 1);
      // Queries, which may go first; or longer calls, whose items may be too large for a batch.
      const bool queries = dice.one_in(2);
      client.items =
          items_of(queries ? 1 : dice.between(1, 3), dice.between(1, queries ? 4 : kBudgetRows + 8));
      const uint64_t key = dice.one_in(4) ? 1 : 0;
      for (Item& item : client.items) item.key = key;
      client.calls.resize(dice.between(1, kMostCallsInFlight));
    }
  }

  // Tops up every client, and returns all the calls that are open.
  std::vector<std::shared_ptr<FakeJob>> send() {
    std::vector<std::shared_ptr<FakeJob>> open;
    for (Regular& client : clients_) {
      for (std::shared_ptr<FakeJob>& call : client.calls) {
        if (!call || call->endings > 0) {
          call = std::make_shared<FakeJob>();
          const Admission admission{.model = client.model,
                                    .caller = client.caller.value_or(++last_stranger_),
                                    .inputs = std::ssize(client.items)};
          scheduler_.submit(scheduler_.admit(call, admission), client.queue, client.items);
        }
        open.push_back(call);
      }
    }
    return open;
  }

  void run_batch() {
    send();
    const ItemBatch batch = scheduler_.try_pull(0).value();
    scheduler_.finish(batch, batch_times_[batch.queue]);
  }

 private:
  Scheduler scheduler_;
  std::vector<Duration> batch_times_;  // By queue.
  std::vector<Regular> clients_;
  CallerId last_stranger_ = 1;
};

TEST(Property, NoCallStarvesUnderEndlessLoad) {
  // While the longest call gets its rows, each other call in flight has a right to as many; at worst in
  // batches of one row.
  constexpr int kPatience = 3 * (kBudgetRows + 8) * kMostClients * kMostCallsInFlight;
  for_seeds([&](Dice& dice) {
    Crowd crowd(dice);
    for (int batches = dice.between(0, 50); batches > 0; --batches) crowd.run_batch();
    std::vector<std::shared_ptr<FakeJob>> watched = crowd.send();
    for (int batches = 0; !watched.empty(); ++batches) {
      ASSERT_LT(batches, kPatience) << watched.size() << " calls still wait";
      crowd.run_batch();
      std::erase_if(watched, [](const auto& call) { return call->succeeded(); });
    }
  });
}

}  // namespace
}  // namespace fuseline
