// For torch_file_test.py. Reads a folder a line, and loads the floating-point tensors of its *.bin files as a
// model would. For each it writes "NAME mapped|copied COUNT\n" and the floats; then "ok\n", or the error.
#include <iostream>
#include <string>

#include "base/status.h"
#include "models/checkpoint.h"

namespace fuseline {
namespace {

void write_tensors(const std::filesystem::path& folder) {
  Checkpoint checkpoint(folder);
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    if (file.path().extension() != ".bin") continue;
    for (const StoredTensor& stored : read_torch_file(WeightFile(file))) {
      if (!float_type(stored.type) || count_of(stored.shape) == 0) continue;
      const Tensor tensor = checkpoint.tensor(stored.name, stored.shape);
      const std::vector<float> values = tensor.floats();
      std::cout << stored.name << (tensor.file_backed ? " mapped " : " copied ") << values.size() << '\n';
      std::cout.write(reinterpret_cast<const char*>(values.data()), 4 * std::ssize(values));
    }
  }
}

}  // namespace
}  // namespace fuseline

int main() {
  for (std::string folder; std::getline(std::cin, folder);) {
    try {
      fuseline::write_tensors(folder);
      std::cout << "ok\n";
    } catch (...) {
      const fuseline::Status status = fuseline::current_status();
      std::cout << fuseline::code_name(status.code) << ": " << status.message << '\n';
    }
  }
  return 0;
}
