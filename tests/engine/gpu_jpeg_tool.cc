// For gpu_jpeg_test.py. Reads lines of "WIDTH HEIGHT SHORT_SIDE bilinear|bicubic PATH", and decodes the files
// on as many threads as its argument says. For each it writes "gpu\n" or "host\n" and the resized, upright
// RGB bytes, or a line with the error. Exits 3 if there is no nvJPEG.
#include <atomic>
#include <fstream>
#include <iostream>
#include <sstream>
#include <thread>

#include "engine/image_decoder.h"

namespace fuseline {
namespace {

thread_local bool gpu_took_it = false;

class Watched final : public GpuJpegDecoder {
 public:
  std::string description() const override { return real_->description(); }
  bool decode(std::string_view file, const StoredImage& image, const Resize& op, uint8_t* out) override {
    return gpu_took_it = real_->decode(file, image, op, out);
  }

 private:
  std::unique_ptr<GpuJpegDecoder> real_ = open_jpeg_decoder({DeviceKind::kCuda});
};

std::string answer(const ImageDecoder& decoder, const std::string& line) {
  std::istringstream fields(line);
  Resize op;
  std::string filter;
  std::string path;
  std::getline(fields >> op.width >> op.height >> op.short_side >> filter >> std::ws, path);
  op.filter = filter == "bicubic" ? Filter::kBicubic : Filter::kBilinear;
  std::ostringstream file;
  file << std::ifstream(path, std::ios::binary).rdbuf();
  try {
    gpu_took_it = false;
    const Image image = decoder.decode(file.view(), op, 0);
    return (gpu_took_it ? "gpu\n" : "host\n") +
           std::string(image.pixels.get(), image.pixels.get() + image.bytes());
  } catch (const Error& error) {
    return text("{}\n", error.what());
  }
}

void answer_all(const ImageDecoder& decoder, int threads) {
  std::vector<std::string> lines;
  for (std::string line; std::getline(std::cin, line);) lines.push_back(line);
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> workers(threads);
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (size_t i = next++; i < lines.size(); i = next++) lines[i] = answer(decoder, lines[i]);
    });
  }
  workers.clear();
  for (const std::string& line : lines) std::cout << line;
}

}  // namespace
}  // namespace fuseline

int main(int argc, char** argv) {
  try {
    const fuseline::ImageDecoder decoder(std::make_unique<fuseline::Watched>(), {});
    std::cerr << decoder.description() << '\n';
    fuseline::answer_all(decoder, argc > 1 ? std::stoi(argv[1]) : 1);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 3;
  }
  return 0;
}
