// For resize_test.py: reads "FROM_WIDTH FROM_HEIGHT WIDTH HEIGHT SHORT_SIDE UNCROPPED_WIDTH UNCROPPED_HEIGHT
// bilinear|bicubic|lanczos\n" and then RGB bytes, any number of times, and writes each image's resized bytes.
#include <iostream>
#include <string>
#include <vector>

#include "kernels/include/resize.h"

int main() {
  fuseline::ImageView image;
  fuseline::Resize op;
  std::string filter;
  while (std::cin >> image.width >> image.height >> op.width >> op.height >> op.short_side >>
         op.uncropped_width >> op.uncropped_height >> filter) {
    std::vector<uint8_t> in(image.bytes());
    std::vector<uint8_t> out(size_t{3} * op.width * op.height);
    if (!std::cin.ignore().read(reinterpret_cast<char*>(in.data()), std::ssize(in))) return 1;
    image.pixels = in.data();
    op.filter = filter == "bicubic" ? fuseline::Filter::kBicubic : fuseline::Filter::kBilinear;
    if (filter == "lanczos") op.filter = fuseline::Filter::kLanczos;
    fuseline::resize_on_host(image, op, out.data());
    std::cout.write(reinterpret_cast<const char*>(out.data()), std::ssize(out));
  }
  return 0;
}
