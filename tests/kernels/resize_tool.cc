// For resize_test.py: reads "FROM_WIDTH FROM_HEIGHT WIDTH HEIGHT bilinear|bicubic\n" and then RGB bytes, any
// number of times, and writes each image's resized bytes.
#include <iostream>
#include <string>
#include <vector>

#include "kernels/include/resize.h"

int main() {
  fuseline::ImageView image;
  int width = 0;
  int height = 0;
  std::string filter;
  while (std::cin >> image.width >> image.height >> width >> height >> filter) {
    std::vector<uint8_t> in(image.bytes());
    std::vector<uint8_t> out(size_t{3} * width * height);
    if (!std::cin.ignore().read(reinterpret_cast<char*>(in.data()), std::ssize(in))) return 1;
    image.pixels = in.data();
    fuseline::resize_on_host(image, width, height,
                             filter == "bicubic" ? fuseline::Filter::kBicubic : fuseline::Filter::kBilinear,
                             out.data());
    std::cout.write(reinterpret_cast<const char*>(out.data()), std::ssize(out));
  }
  return 0;
}
