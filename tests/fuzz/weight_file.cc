// safetensors, zip and pickle. An input's first line says what the rest is: a whole file, or a part that is
// put into one here, since a change to its length would otherwise be refused before it is read.
#include <algorithm>

#include "models/checkpoint.h"
#include "tests/fuzz/target.h"
#include "tests/models/tiny_models.h"

namespace fuseline::fuzz {
namespace {

using namespace std::string_literals;  // NOLINT(google-build-using-namespace)

const std::string kTensorBytes(24, '\x3C');

// With no checksums, which torch may leave out too.
std::string zip(const std::map<std::string, std::string_view>& members, bool zip64) {
  const auto zeros = [](size_t count) { return std::string(count, '\0'); };
  std::string file;
  std::string directory;
  for (const auto& [path, content] : members) {
    const std::string size = little_endian(zip64 ? UINT32_MAX : content.size(), 4);
    const std::string fields = zeros(14) + size + size + little_endian(path.size(), 2);
    const std::string wide_size = little_endian(content.size(), 8);
    const std::string extra = zip64 ? "\1\0\20\0"s + wide_size + wide_size : "";
    directory += "PK\1\2" + zeros(2) + fields + little_endian(extra.size(), 2) + zeros(10) +
                 little_endian(file.size(), 4) + path + extra;
    file += "PK\3\4" + fields + zeros(2) + path + std::string(content);
  }
  const size_t start = file.size();
  file += directory;
  if (zip64) {
    file += "PK\6\6" + zeros(28) + little_endian(members.size(), 8) + zeros(8) + little_endian(start, 8) +
            "PK\6\7" + zeros(4) + little_endian(file.size(), 8) + zeros(4);
  }
  return file + "PK\5\6" + zeros(6) + little_endian(members.size(), 2) + zeros(4) + little_endian(start, 4) +
         zeros(2);
}

std::string torch_archive(std::string_view pickle, bool zip64 = false) {
  return zip({{"m/byteorder", "little"}, {"m/data.pkl", pickle}, {"m/data/0", kTensorBytes}}, zip64);
}

std::string pickled_string(std::string_view value) {
  return "X" + little_endian(value.size(), 4) + std::string(value);
}

// A dense matrix, a parameter that is its transpose, and an expanded row, all of one storage.
std::string pickled_state() {
  const std::string storage =
      "(" + pickled_string("storage") + "ctorch\nFloatStorage\n" + pickled_string("0") + "\x8C\3cpuK\6tq\1Q";
  return "\x80\2ccollections\nOrderedDict\n)Rq\5(" +  //
         pickled_string("dense") + "ctorch._utils\n_rebuild_tensor_v2\nq\2(" + storage +
         "K\0K\2K\3\x86K\3K\1\x86\x89}tR"s +  //
         pickled_string("turned") + "\x8C\14torch._utils\x8C\22_rebuild_parameter\x93h\2(h\1Q" +
         "J\0\0\0\0M\3\0K\2\x86]K\1aK\3a\x88}tR\x88N\x87R"s +  //
         pickled_string("expanded") + "h\2(h\1Q\x8A\1\3K\4K\3\x86K\0K\1\x86tRu}b."s;
}

std::string torch_stream() {
  return "\x80\2\x8A\12\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19.\x80\2M\xE9\3.\x80\2}" +
         pickled_string("little_endian") + "\x88s." + pickled_state() + "\x80\2](" + pickled_string("0") +
         "e." + little_endian(6, 8) + kTensorBytes;
}

void read_weights(const tiny::Folder& folder, std::string_view input) {
  const std::string_view kind = take_until(input, "\n");
  const bool is_torch = kind == "torch" || kind == "pickle";
  const char* name = is_torch ? "pytorch_model.bin" : "model.safetensors";
  std::filesystem::remove(folder.path() / "model.safetensors");
  folder.write(name, kind == "pickle"   ? torch_archive(input)
                     : kind == "header" ? tiny::safetensors(input, kTensorBytes)
                                        : std::string(input));

  const WeightFile file(folder.path() / name);
  const std::vector<StoredTensor> tensors = is_torch ? read_torch_file(file) : read_safetensors(file);
  Checkpoint checkpoint(folder.path());
  for (const StoredTensor& stored : tensors) {
    const std::optional<DType> type = float_type(stored.type);
    const bool is_empty = std::ranges::count(stored.shape, 0) > 0;  // No model asks for such a one.
    if (!type || is_empty) continue;
    // AddressSanitizer does not know where a mapped file ends.
    double last = count_of(stored.shape) - 1;
    require(last < static_cast<double>(file.bytes().size()));
    if (!stored.strides.empty()) last = 0;
    for (size_t i = 0; i < stored.strides.size(); ++i)
      last += static_cast<double>(stored.shape[i] - 1) * static_cast<double>(stored.strides[i]);
    const auto room = file.bytes().data() + file.bytes().size() - static_cast<const char*>(stored.data.get());
    require((last + 1) * static_cast<double>(size_of(*type)) <= static_cast<double>(room));
    checkpoint.tensor(stored.name, stored.shape).floats();
  }
}

}  // namespace

Target weight_file_target() {
  const std::string header = R"({"__metadata__": {"format": "pt"},
      "a": {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]},
      "b": {"dtype": "BF16", "shape": [], "data_offsets": [8, 10]},
      "c": {"dtype": "F16", "shape": [3], "data_offsets": [10, 16]},
      "d": {"dtype": "I64", "shape": [1], "data_offsets": [16, 24]}})";
  return {.seeds = {"header\n" + header, "safetensors\n" + tiny::safetensors(header, kTensorBytes),
                    "pickle\n" + pickled_state(), "torch\n" + torch_archive(pickled_state()),
                    "torch\n" + torch_archive(pickled_state(), /*zip64=*/true), "torch\n" + torch_stream()},
          .run = [folder = std::make_shared<tiny::Folder>()](std::string_view input) {
            read_weights(*folder, input);
          }};
}

}  // namespace fuseline::fuzz
