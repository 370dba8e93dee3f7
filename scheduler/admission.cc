#include "scheduler/admission.h"

#include <string_view>

namespace fuseline {
namespace {

// A caller leaves free one part in this many of what it holds. Alone it can have 4/5 of the queue; n greedy
// callers leave 1/(4n + 1) of it, and only callers that hold less than they do can take that.
constexpr int64_t kHeldPerFree = 4;

struct Resource {
  std::string_view unit;
  int64_t limit;
  int64_t in_use;
  int64_t held;  // The caller's part of `in_use`.
  int64_t asked;
};

Status check(const std::string& model, const Resource& r) {
  if (r.asked > r.limit) {
    return {Code::kInvalidArgument,
            text("the call has {0} {1}{4}, but the queue of {2} holds {3}; split the call, or raise "
                 "--max-queued-{1}",
                 r.asked, r.unit, model, r.limit, r.unit == "bytes" ? " with room for its results" : "")};
  }
  if (r.in_use == 0 || r.limit - r.in_use - r.asked >= (r.held + r.asked) / kHeldPerFree) return {};
  return {
      Code::kResourceExhausted,
      text("the queue of {2} has no room for {0} more {1} from this caller, who holds {3} of the {4} in it "
           "(limit {5}); retry later, or raise --max-queued-{1}",
           r.asked, r.unit, model, r.held, r.in_use, r.limit)};
}

void add(AdmissionBook::Holding& holding, const Admission& call, int64_t sign) {
  holding.calls += sign;
  holding.inputs += sign * call.inputs;
  holding.bytes += sign * call.bytes;
}

}  // namespace

Status AdmissionBook::enter(const Admission& call) {
  const auto known = callers_.find(call.caller);
  const Holding held = known == callers_.end() ? Holding{} : known->second;
  Status inputs = check(model_, {"inputs", limits_.max_inputs, total_.inputs, held.inputs, call.inputs});
  Status bytes = check(model_, {"bytes", limits_.max_bytes, total_.bytes, held.bytes, call.bytes});
  // A call that can never fit must not be told to retry.
  if (!inputs.ok() && bytes.code != Code::kInvalidArgument) return inputs;
  if (!bytes.ok()) return bytes;
  add(callers_[call.caller], call, 1);
  add(total_, call, 1);
  return {};
}

void AdmissionBook::leave(const Admission& call) {
  const auto caller = callers_.find(call.caller);
  add(caller->second, call, -1);
  if (caller->second.calls == 0) callers_.erase(caller);
  add(total_, call, -1);
}

}  // namespace fuseline
