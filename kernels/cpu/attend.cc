// Each lane holds one query, so the softmax needs no sum across lanes. Keys come in runs, and each query
// keeps its largest score so far, its weights' total and its weighted sum of values.
#include "kernels/cpu/attend.h"

#include <algorithm>

#include "kernels/cpu/instruction_sets.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attend.cc"
#include <hwy/foreach_target.h>
// This must follow it.
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fuseline::cpu::HWY_NAMESPACE {
namespace {

// Finite, so that a run in which a query sees no key gives weights of 0, not NaN.
constexpr float kNoScoreYet = -1e30F;
constexpr float kMasked = 2 * kNoScoreYet;

// c[rows, width] = a[rows, depth] * b[depth, width], where the width is kVectors vectors and a's element (r,
// d) is a[r * row_step + d * depth_step]. With `kept`, [width], the old c times that is added. It goes four
// rows at a time, so `c` needs room for three more.
template <int kVectors>
HWY_INLINE void multiply(const float* a, int64_t row_step, int64_t depth_step, int rows, int depth,
                         const float* b, float* c, const float* kept = nullptr) {
  const int64_t width = int64_t{kVectors} * lanes();
  for (int r = 0; r < rows; r += 4) {
    const float* a0 = a + r * row_step;
    const float* a1 = a + std::min(r + 1, rows - 1) * row_step;
    const float* a2 = a + std::min(r + 2, rows - 1) * row_step;
    const float* a3 = a + std::min(r + 3, rows - 1) * row_step;
    // Scalable vectors cannot be put in arrays.
    Vector left0 = hn::Zero(kTag), left1 = left0, left2 = left0, left3 = left0;
    Vector right0 = left0, right1 = left0, right2 = left0, right3 = left0;
    for (int64_t d = 0; d < depth; ++d) {
      const auto accumulate = [&](const float* row, Vector& left, Vector& right) HWY_ATTR {
        const Vector factor = splat(row[d * depth_step]);
        left = hn::MulAdd(factor, hn::Load(kTag, b + d * width), left);
        if (kVectors == 2) right = hn::MulAdd(factor, hn::Load(kTag, b + d * width + lanes()), right);
      };
      accumulate(a0, left0, right0);
      accumulate(a1, left1, right1);
      accumulate(a2, left2, right2);
      accumulate(a3, left3, right3);
    }
    const auto store_vector = [&](float* row, int lane, Vector sum) HWY_ATTR {
      if (kept != nullptr) sum = hn::MulAdd(hn::Load(kTag, row + lane), hn::Load(kTag, kept + lane), sum);
      hn::Store(sum, kTag, row + lane);
    };
    const auto store = [&](int row, Vector left, Vector right) HWY_ATTR {
      store_vector(c + row * width, 0, left);
      if (kVectors == 2) store_vector(c + row * width, lanes(), right);
    };
    store(r, left0, right0);
    store(r + 1, left1, right1);
    store(r + 2, left2, right2);
    store(r + 3, left3, right3);
  }
}

// Places in the sequence.
struct Range {
  int begin = 0;
  int end = 0;

  int count() const { return end - begin; }
  Range within(Range other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }
};

// A run of keys and values.
struct Keys {
  Range places;
  View k, v;             // Row 0 is that of `places.begin`.
  const float* penalty;  // What is added to a score, by the query's place less the key's.
};

// One or two vectors of queries, and their rows of the scratch.
template <int kVectors>
class Block {
 public:
  Block(const HeadTask& task, int first, float* states)
      : task_(task),
        first_(first),
        place_(task.first_place + first),
        count_(std::min(kVectors * lanes(), task.queries - first)),
        queries_(states + first * (2 * int64_t{task.size} + 6)),
        sums_(queries_ + task.size * width()),
        largest_(sums_ + (task.size + 3) * width()),
        totals_(largest_ + width()),
        kept_(totals_ + width()) {}

  // `scores` is [HeadTask::kKeysAtOnce + 3, width].
  void take(const Keys& keys, float* scores) const {
    const int last_place = place_ + count_ - 1;
    const Range seen = Range{place_ - task_.before, last_place + task_.after + 1}.within({0, task_.keys});
    const Range now = seen.within(keys.places);
    if (now.count() <= 0) return;
    const bool starts = now.begin == seen.begin;
    if (starts) start();

    const int skipped = now.begin - keys.places.begin;
    multiply<kVectors>(keys.k.row(skipped), keys.k.stride, 1, now.count(), task_.size, queries_, scores);
    if (task_.bias != nullptr || last_place - now.begin > task_.before || now.end - 1 - place_ > task_.after)
      add_penalties(scores, now.count(), keys.penalty + (place_ - now.begin));
    for (int lane = 0; lane < width(); lane += lanes()) weigh(scores, now.count(), lane);
    multiply<kVectors>(keys.v.row(skipped), 1, keys.v.stride, task_.size, now.count(), scores, sums_,
                       starts ? nullptr : kept_);
    if (now.end == seen.end) finish();
  }

 private:
  static int64_t width() { return int64_t{kVectors} * lanes(); }

  void start() const {
    if (count_ < width()) std::fill_n(queries_, task_.size * width(), 0.0F);
    const float scale = task_.scale;
    for (int i = 0; i < count_; ++i) {
      const float* query = task_.q.row(first_ + i);
      for (int c = 0; c < task_.size; ++c) queries_[c * width() + i] = query[c] * scale;
    }
    std::fill_n(largest_, width(), kNoScoreYet);
    std::fill_n(totals_, width(), 0.0F);
  }

  static void add_penalties(float* scores, int keys, const float* penalty) {
    for (int key = 0; key < keys; ++key) {
      for (int lane = 0; lane < width(); lane += lanes()) {
        float* score = scores + key * width() + lane;
        hn::Store(hn::Add(hn::Load(kTag, score), hn::LoadU(kTag, penalty + lane - key)), kTag, score);
      }
    }
  }

  // Turns one vector's scores into weights.
  void weigh(float* scores, int keys, int lane) const {
    scores += lane;
    const Vector old_largest = hn::Load(kTag, largest_ + lane);
    Vector largest = old_largest;
    for (int key = 0; key < keys; ++key) largest = hn::Max(largest, hn::Load(kTag, scores + key * width()));
    Vector total = hn::Zero(kTag);
    for (int key = 0; key < keys; ++key) {
      const Vector weight = decay(hn::Sub(hn::Load(kTag, scores + key * width()), largest));
      hn::Store(weight, kTag, scores + key * width());
      total = hn::Add(total, weight);
    }
    const Vector kept = decay(hn::Sub(old_largest, largest));
    hn::Store(kept, kTag, kept_ + lane);
    hn::Store(largest, kTag, largest_ + lane);
    hn::Store(hn::MulAdd(hn::Load(kTag, totals_ + lane), kept, total), kTag, totals_ + lane);
  }

  void finish() const {
    for (int i = 0; i < count_; ++i) {
      float* out = task_.out.row(first_ + i);
      const float share = 1 / totals_[i];
      for (int c = 0; c < task_.size; ++c) out[c] = sums_[c * width() + i] * share;
    }
  }

  const HeadTask& task_;
  int first_;
  int place_;
  int count_;
  float* queries_;  // [size, width], scaled.
  float* sums_;     // [size + 3, width]
  float* largest_;  // [width], as are the others.
  float* totals_;
  float* kept_;  // How much of the earlier runs' weight the last run left.
};

// Fills `room` for every lane of the task and these keys, and returns where a query's own key would be.
const float* list_penalties(const HeadTask& task, Range keys, float* room) {
  const int least = task.first_place - (keys.end - 1);
  for (int i = 0; i < task.queries + kMostLanes + keys.count(); ++i) {
    const int distance = -(least + i);
    if (distance < -task.before || distance > task.after) {
      room[i] = kMasked;
    } else {
      room[i] = task.bias != nullptr ? task.bias[std::clamp(distance, -task.bias_reach, task.bias_reach)] : 0;
    }
  }
  return room - least;
}

View copy_rows(View rows, int count, int size, float* room) {
  const View dense{room, size};
  for (int r = 0; r < count; ++r) std::copy_n(rows.row(r), size, dense.row(r));
  return dense;
}

void attend(const HeadTask& task, float* scratch) {
  constexpr int64_t kKeys = HeadTask::kKeysAtOnce;
  float* states = scratch;
  float* scores = states + HeadTask::kMostQueries * (2 * int64_t{task.size} + 6);
  float* copies = scores + (kKeys + 3) * 2 * kMostLanes;
  float* penalties = copies + 2 * kKeys * task.size;

  const bool penalised = task.bias != nullptr || std::min(task.before, task.after) < task.keys;
  const Range seen =
      Range{task.first_place - task.before, task.first_place + task.queries + task.after}.within(
          {0, task.keys});
  for (int begin = seen.begin; begin < seen.end; begin += kKeys) {
    const Range places = Range{begin, begin + HeadTask::kKeysAtOnce}.within(seen);
    Keys keys{places, task.k.at(begin, 0), task.v.at(begin, 0),
              penalised ? list_penalties(task, places, penalties) : nullptr};
    if (places.count() > 32) {
      // Rows of packed QKV lie kilobytes apart and so share few cache sets; copies side by side stay cached.
      keys.k = copy_rows(keys.k, places.count(), task.size, copies);
      keys.v = copy_rows(keys.v, places.count(), task.size, copies + kKeys * task.size);
    }
    int first = 0;
    for (; task.queries - first > lanes(); first += 2 * lanes())
      Block<2>(task, first, states).take(keys, scores);
    if (first < task.queries) Block<1>(task, first, states).take(keys, scores);
  }
}

}  // namespace
}  // namespace fuseline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fuseline::cpu {

HWY_EXPORT(attend);

void attend(const HeadTask& task, float* scratch) { HWY_DYNAMIC_DISPATCH(attend)(task, scratch); }

// The blocks' states, one block's scores, the copies of K and V, and the penalties.
int64_t HeadTask::scratch_floats(int64_t size) {
  return kMostQueries * (2 * size + 6) + int64_t{kKeysAtOnce + 3} * 2 * kMostLanes + 2 * size * kKeysAtOnce +
         (kMostQueries + kMostLanes + kKeysAtOnce);
}

}  // namespace fuseline::cpu
#endif
