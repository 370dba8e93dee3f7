// Runs plans as graphs. Two slots take batches in turn, each on a stream of its own: a slot's copies
// overlap the other's kernels, and only the kernels wait for each other, since they share the arena.
#include "kernels/gpu/backend.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <utility>

#include "base/status.h"
#include "kernels/gpu/device.h"
#include "kernels/gpu/host/cache.h"
#include "kernels/gpu/host/guards.h"
#include "kernels/gpu/host/plan.h"
#include "kernels/token_bucket.h"

namespace fuseline::gpu {
namespace {

constexpr int kSlots = 2;

struct GraphKey {
  int bucket = 0;
  int slot = 0;
  bool timed = false;
  bool optional_outputs = false;
  int variant = 0;  // Of the chooser.

  bool runs(bool optional) const { return optional_outputs || !optional; }
  auto operator<=>(const GraphKey&) const = default;
};

struct GpuProgram final : Program {
  GpuProgram(Plan made, std::atomic<int64_t>& memory) : plan(std::move(made)), memory_bytes(memory) {
    memory_bytes += static_cast<int64_t>(plan.weights.bytes());
  }
  ~GpuProgram() override { memory_bytes -= static_cast<int64_t>(plan.weights.bytes()); }

  Plan plan;
  std::atomic<int64_t>& memory_bytes;
  std::map<GraphKey, Graph> graphs;  // Captured at first use.
  int memory_version = 0;            // Of the addresses in `graphs`.
  BatchShape shape;                  // That they are for, if the plan depends on it.
};

// The same bytes on both sides of the bus.
struct Mirror {
  PinnedMemory host;
  DeviceMemory device;
  size_t bytes = 0;
};

struct Slot {
  Stream stream = make_stream();
  Event started = make_event();
  Event computed = make_event();
  Event copied = make_event();
  std::vector<Event> marks;  // Around each kernel of a timed batch.
  Mirror batch;
  Mirror results;

  // The last batch that it took.
  GpuProgram* program = nullptr;
  BatchShape shape;
  GraphKey key;
  bool guards_held = true;
};

class GpuBackend final : public Backend {
 public:
  GpuBackend(int index, Gpu gpu, const BackendOptions& options)
      : index_(index),
        guarded_(options.guarded),
        chooser_(options.chooser),
        info_(std::move(gpu.info)),
        launch_(gpu.launch) {
    info_.in_flight = kSlots;
    launch_.chooser = chooser_ ? chooser_.get() : &tuning::built_in_chooser();
    launch_.architecture = info_.architecture;
  }

  const DeviceInfo& info() const override { return info_; }
  int64_t memory_bytes() const override { return memory_bytes_; }

  std::unique_ptr<Program> prepare(const Pass& pass, DType precision, const Capacity& capacity) override {
    require_precision(info_, precision);
    require_byte_types(info_, pass);
    select();
    const DeviceRoom room = device_room();
    auto program = std::make_unique<GpuProgram>(
        Plan(pass, capacity, guarded_, launch_on(slots_[0], precision)), memory_bytes_);
    const Plan& plan = program->plan;
    const size_t batch_bytes = BatchLayout(plan.rules, plan.tilings, capacity.tokens).most_bytes();
    const size_t result_bytes = plan.result_floats * sizeof(float);
    require_room(
        room, plan.weights,
        to_take(arena_bytes_, plan.arena_bytes) + kSlots * (to_take(slots_[0].batch.bytes, batch_bytes) +
                                                            to_take(slots_[0].results.bytes, result_bytes)));
    grow(arena_, arena_bytes_, plan.arena_bytes);
    for (Slot& slot : slots_) {
      grow(slot.batch, batch_bytes);
      grow(slot.results, result_bytes);
      while (slot.marks.size() <= plan.kernels.size()) slot.marks.push_back(make_event());
    }
    return program;
  }

  std::unique_ptr<KvCache> reserve_cache(const CacheShape& shape, DType precision) override {
    require_precision(info_, precision);
    select();
    return std::make_unique<DeviceCache>(shape, launch_on(slots_[0], precision), guarded_, memory_bytes_);
  }

  void submit(Program& any_program, const Batch& batch) override {
    auto& program = static_cast<GpuProgram&>(any_program);
    const Plan& plan = program.plan;
    if (in_flight_ == kSlots) fail(Code::kInvalidArgument, "{} batches are in flight already", kSlots);
    const BatchShape shape = plan.rules.check(batch);
    select();

    // An idle device starts over at the first slot, so light traffic needs only one set of graphs.
    if (in_flight_ == 0) oldest_ = 0;
    const int index = (oldest_ + in_flight_) % kSlots;
    Slot& slot = slots_[index];
    StreamHandle stream = slot.stream.get();
    slot.program = &program;
    slot.shape = shape;
    slot.key = {token_bucket(shape.tokens, plan.rules.capacity().tokens), index, batch.timed,
                batch.optional_outputs, launch_.chooser->variant()};

    const size_t bytes =
        BatchLayout(plan.rules, plan.tilings, slot.key.bucket).write(batch, shape, slot.batch.host.get());
    check(GPU_API(MemcpyAsync)(slot.batch.device.get(), slot.batch.host.get(), bytes,
                               GPU_API(MemcpyHostToDevice), stream),
          "upload a batch");
    if (in_flight_ > 0)
      check(GPU_API(StreamWaitEvent)(stream, slots_[oldest_].computed.get(), 0), "order two batches");
    if (guarded_) poison(plan, arena_.get(), stream);
    upload_inputs(plan, batch, slot);
    compute(slot);
    slot.guards_held = !guarded_ || guards_hold(plan, shape, arena_.get(), stream);
    for (const Result& result : plan.results) download(result, slot);
    download(plan.tokens, slot);
    check(GPU_API(EventRecord)(slot.copied.get(), stream), "record an event");
    plan.rules.note_started(batch);
    newest_ = index;
    ++in_flight_;
  }

  bool finished() override {
    return in_flight_ == 0 || GPU_API(EventQuery)(slots_[oldest_].copied.get()) != GPU_API(ErrorNotReady);
  }

  BatchResult wait() override {
    if (in_flight_ == 0) fail(Code::kInvalidArgument, "no batch is in flight");
    const Slot& slot = slots_[oldest_];
    oldest_ = (oldest_ + 1) % kSlots;
    --in_flight_;
    check(GPU_API(EventSynchronize)(slot.copied.get()), "run a batch");
    if (!slot.guards_held) fail(Code::kInternal, "a kernel wrote outside its result's live rows");

    const Plan& plan = slot.program->plan;
    BatchResult out = {.device_seconds = seconds_between(slot.started, slot.computed)};
    const auto* floats = reinterpret_cast<const float*>(slot.results.host.get());
    out.outputs.reserve(plan.results.size());
    for (const Result& result : plan.results) {
      out.outputs.emplace_back(floats + result.first, live_floats(result, slot));
    }
    const auto* tokens = reinterpret_cast<const int32_t*>(floats + plan.tokens.first);
    out.tokens.assign(tokens, tokens + live_floats(plan.tokens, slot));
    for (size_t i = 0; slot.key.timed && i < plan.kernels.size(); ++i) {
      const Kernel& kernel = plan.kernels[i];
      if (!slot.key.runs(kernel.optional)) continue;
      out.kernels.push_back(
          {kernel.name, seconds_between(slot.marks[i], slot.marks[i + 1]), kernel.work(slot.shape)});
    }
    return out;
  }

  double replay() override {
    Slot& slot = slots_[newest_];
    if (slot.program == nullptr || in_flight_ > 0)
      fail(Code::kInvalidArgument, "there is no finished batch to replay");
    select();
    compute(slot);
    check(GPU_API(EventSynchronize)(slot.computed.get()), "run a batch");
    return seconds_between(slot.started, slot.computed);
  }

 private:
  static size_t live_floats(const Result& result, const Slot& slot) {
    return !slot.key.runs(result.optional)
               ? 0
               : static_cast<size_t>(slot.shape.rows(result.rows)) * result.columns;
  }

  static void download(const Result& result, const Slot& slot) {
    const size_t offset = result.first * sizeof(float);
    const size_t bytes = live_floats(result, slot) * sizeof(float);
    if (bytes == 0) return;
    check(GPU_API(MemcpyAsync)(slot.results.host.get() + offset, slot.results.device.get() + offset, bytes,
                               GPU_API(MemcpyDeviceToHost), slot.stream.get()),
          "download results");
  }

  Launch launch_on(const Slot& slot, DType type) const {
    Launch launch = launch_;
    launch.stream = slot.stream.get();
    launch.type = type;
    return launch;
  }

  void select() const { check(GPU_API(SetDevice)(index_), "select the GPU"); }

  // `before` the weights were uploaded.
  void require_room(const DeviceRoom& before, const DeviceWeights& weights, size_t working) const {
    if (weights.fitted() && working <= device_room().free) return;
    fail(Code::kResourceExhausted,
         "it needs {} MiB on {} ({} for weights and {} for a batch), but only {} of its {} MiB are free",
         mebibytes(weights.bytes()) + mebibytes(working), info_.id, mebibytes(weights.bytes()),
         mebibytes(working), before.free >> 20, before.total >> 20);
  }

  static size_t to_take(size_t bytes, size_t wanted) { return wanted > bytes ? wanted : 0; }

  // The new memory is taken first, so that a failure leaves the other programs working.
  void grow(DeviceMemory& memory, size_t& bytes, size_t wanted) {
    if (wanted <= bytes) return;
    memory = allocate_on_device(wanted);
    memory_bytes_ += static_cast<int64_t>(wanted - std::exchange(bytes, wanted));
    ++memory_version_;
  }

  void grow(Mirror& mirror, size_t wanted) {
    if (wanted > mirror.bytes) mirror.host = allocate_pinned(wanted);
    grow(mirror.device, mirror.bytes, wanted);
  }

  void upload_inputs(const Plan& plan, const Batch& batch, const Slot& slot) {
    for (size_t i = 0; i < plan.inputs.size(); ++i) {
      const Place& place = plan.inputs[i];
      // One copy with the padding, as a picture's rows are too short for a copy each. A check fills it with
      // NaN.
      const size_t rows = slot.shape.rows(place.rows);
      std::vector<uint16_t> narrow(rows * place.stride, guarded_ ? 0xffff : 0);
      for (size_t row = 0; row < rows; ++row)
        from_floats(plan.type, &batch.inputs[i][row * place.columns], &narrow[row * place.stride],
                    place.columns);
      // From pageable memory, the call returns only once it has read its source.
      check(GPU_API(MemcpyAsync)(arena_.get() + place.offset, narrow.data(), rows * place.row_bytes(),
                                 GPU_API(MemcpyHostToDevice), slot.stream.get()),
            "upload an input");
    }
  }

  void compute(Slot& slot) {
    GpuProgram& program = *slot.program;
    // Capturing pays only for a shape that comes again.
    const bool reshaped =
        program.plan.depends_on_shape && std::exchange(program.shape, slot.shape) != slot.shape;
    if (std::exchange(program.memory_version, memory_version_) != memory_version_ || reshaped)
      program.graphs.clear();
    Graph& graph = program.graphs[slot.key];
    if (!graph && !reshaped && (kGraphsHoldEvents || !slot.key.timed))
      graph = capture(slot.stream.get(), [&] { enqueue_kernels(slot); });
    check(GPU_API(EventRecord)(slot.started.get(), slot.stream.get()), "record an event");
    if (graph) {
      check(GPU_API(GraphLaunch)(graph.get(), slot.stream.get()), "launch a graph");
    } else {
      enqueue_kernels(slot);
    }
    check(GPU_API(EventRecord)(slot.computed.get(), slot.stream.get()), "record an event");
  }

  // Events cannot stand inside a chain of overlapping launches, so a timed graph has no chaining.
  void enqueue_kernels(const Slot& slot) {
    const Plan& plan = slot.program->plan;
    const BatchLayout layout(plan.rules, plan.tilings, slot.key.bucket);
    const Frame frame = {layout, slot.batch.device.get(), arena_.get(),
                         reinterpret_cast<float*>(slot.results.device.get()),
                         plan.depends_on_shape ? &slot.shape : nullptr};
    Launch launch = launch_on(slot, plan.type);
    const auto mark = [&](size_t index) {
      if (slot.key.timed) check(record_mark(slot.marks[index].get(), launch.stream), "time a kernel");
    };
    mark(0);
    for (size_t i = 0; i < plan.kernels.size(); ++i) {
      if (slot.key.runs(plan.kernels[i].optional)) {
        plan.kernels[i].enqueue(launch, frame);
        launch.chained = !slot.key.timed;
        launch.backwards = !launch.backwards;
        ++launch.index;
      }
      mark(i + 1);
    }
  }

  int index_;
  bool guarded_;
  std::shared_ptr<const tuning::Chooser> chooser_;
  DeviceInfo info_;
  Launch launch_;
  std::atomic<int64_t> memory_bytes_ = 0;
  DeviceMemory arena_;
  size_t arena_bytes_ = 0;
  int memory_version_ = 0;
  std::array<Slot, kSlots> slots_;
  int oldest_ = 0;
  int newest_ = 0;
  int in_flight_ = 0;
};

}  // namespace
}  // namespace fuseline::gpu

namespace fuseline {

std::unique_ptr<Backend> open_gpu_backend(int index, const BackendOptions& options) {
  return std::make_unique<gpu::GpuBackend>(index, gpu::select_gpu(index, options.cuda_kernels), options);
}

}  // namespace fuseline
