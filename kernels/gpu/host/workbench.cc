#include "kernels/gpu/host/workbench.h"

#include "kernels/gpu/host/runtime.h"

namespace fuseline {

struct Workbench::Parts {
  int index;
  DType type;
  gpu::Stream stream = gpu::make_stream();
  gpu::Event started = gpu::make_event();
  gpu::Event ended = gpu::make_event();
  std::vector<std::shared_ptr<void>> memory;
  gpu::Graph graph;

  void copy(void* to, const void* from, size_t bytes) const {
    gpu::check(GPU_API(MemcpyAsync)(to, from, bytes, GPU_API(MemcpyDefault), stream.get()), "copy a matrix");
    gpu::check(GPU_API(StreamSynchronize)(stream.get()), "copy a matrix");
  }
};

Workbench::Workbench(int gpu, DType type) {
  gpu::check(GPU_API(SetDevice)(gpu), "select the GPU");
  parts_ = std::make_unique<Parts>(Parts{.index = gpu, .type = type});
}

Workbench::~Workbench() = default;

int Workbench::gpu() const { return parts_->index; }

void* Workbench::stream() const { return parts_->stream.get(); }

DType Workbench::type() const { return parts_->type; }

void Workbench::keep(std::shared_ptr<void> memory) { parts_->memory.push_back(std::move(memory)); }

uint16_t* Workbench::upload(std::span<const float> values) {
  std::vector<uint16_t> narrow(values.size());
  from_floats(parts_->type, values.data(), narrow.data(), values.size());
  const size_t bytes = std::span(narrow).size_bytes();
  void* to = parts_->memory.emplace_back(gpu::allocate_on_device(bytes)).get();
  parts_->copy(to, narrow.data(), bytes);
  return static_cast<uint16_t*>(to);
}

std::vector<float> Workbench::download(const uint16_t* from, size_t count) const {
  std::vector<uint16_t> narrow(count);
  parts_->copy(narrow.data(), from, std::span(narrow).size_bytes());
  std::vector<float> values(count);
  to_floats(parts_->type, narrow.data(), values.data(), count);
  return values;
}

void Workbench::record(const std::function<void()>& enqueue) {
  parts_->graph = gpu::capture(parts_->stream.get(), enqueue);
}

double Workbench::replay() {
  gpu::StreamHandle stream = parts_->stream.get();
  gpu::check(GPU_API(EventRecord)(parts_->started.get(), stream), "record an event");
  gpu::check(GPU_API(GraphLaunch)(parts_->graph.get(), stream), "launch a graph");
  gpu::check(GPU_API(EventRecord)(parts_->ended.get(), stream), "record an event");
  gpu::check(GPU_API(StreamSynchronize)(stream), "run a graph");
  return gpu::seconds_between(parts_->started, parts_->ended);
}

}  // namespace fuseline
