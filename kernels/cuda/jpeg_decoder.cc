// nvJPEG spreads only the images of one batch over the engines: separate calls all get the first. So callers
// queue here, and one thread takes whatever waits, up to an image an engine.
#include "kernels/include/jpeg_decoder.h"

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "base/status.h"
#include "kernels/cuda/jpeg_engines.h"

namespace fuseline::gpu {
namespace {

class NvjpegDecoder final : public GpuJpegDecoder {
 public:
  explicit NvjpegDecoder(int index) : index_(index) {}

  std::string description() const override {
    return text("nvJPEG {} on the {} JPEG engines of cuda:{}", Nvjpeg::get().version(), engines_.count(),
                index_);
  }

  bool decode(std::string_view file, const StoredImage& image, const Resize& op, uint8_t* out) override {
    if (!suits(image, op) || file.size() > kLargestFile) return false;
    const std::optional<Chroma> chroma = engines_.inspect(file, image);
    if (!chroma) return false;
    const Resampling resampling(op, image);
    Request request = {.job = {file, image.width, image.height, *chroma, &resampling, out}};
    std::future<bool> taken = request.taken.get_future();
    {
      const std::scoped_lock lock(mutex_);
      waiting_.push_back(std::move(request));
    }
    changed_.notify_one();
    return taken.get();
  }

 private:
  struct Request {
    JpegJob job;
    std::promise<bool> taken;
  };

  // Empty once the decoder is closing.
  std::vector<Request> take_batch(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, stop, [this] { return !waiting_.empty(); });
    std::vector<Request> batch;
    for (; !waiting_.empty() && std::ssize(batch) < engines_.count(); waiting_.pop_front())
      batch.push_back(std::move(waiting_.front()));
    return batch;
  }

  void answer(std::vector<Request>& batch) {
    size_t answered = 0;
    try {
      check(cudaSetDevice(index_), "select the GPU");
      std::vector<JpegJob> jobs(batch.size());
      std::ranges::transform(batch, jobs.begin(), &Request::job);
      const bool together = jobs.size() > 1 && engines_.run(jobs);
      // After a failure each goes alone, so that no image's decoder depends on its neighbours.
      for (; answered < jobs.size(); ++answered)
        batch[answered].taken.set_value(together || engines_.run({&jobs[answered], 1}));
    } catch (...) {
      for (; answered < batch.size(); ++answered)
        batch[answered].taken.set_exception(std::current_exception());
    }
  }

  const int index_;
  JpegEngines engines_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Request> waiting_;
  // Last, so that it is joined first.
  std::jthread thread_{[this](const std::stop_token& stop) {
    for (auto batch = take_batch(stop); !batch.empty(); batch = take_batch(stop)) answer(batch);
  }};
};

}  // namespace
}  // namespace fuseline::gpu

namespace fuseline {

std::unique_ptr<GpuJpegDecoder> open_jpeg_decoder(const Device& device) {
  if (device.kind != DeviceKind::kCuda) fail(Code::kUnsupported, "the device is no GPU");
  gpu::check(cudaSetDevice(device.index), "select the GPU");
  return std::make_unique<gpu::NvjpegDecoder>(device.index);
}

}  // namespace fuseline
