// For the Python tests beside it: runs a model's passes, from standard input to standard output.
// The first two arguments are a device and a precision, and then comes one of these:
//
//   generate FOLDER SLOTS NEW_TOKENS   a line of token ids a source; for each token, as it is made, the
//                                      source's index, the token and the logits
//   encode FOLDER                      "WIDTH HEIGHT\n" and RGB bytes; scaled means, then deviations
//   decode FOLDER                      "WIDTH HEIGHT\n" and scaled latents; rows of floats, then RGB bytes
#include <algorithm>
#include <iostream>
#include <iterator>
#include <numeric>
#include <sstream>

#include "base/cpus.h"
#include "kernels/include/devices.h"
#include "models/model.h"
#include "models/precision.h"

namespace fuseline {
namespace {

template <typename Values>
void write(const Values& values) {
  std::cout.write(reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes());
}

template <typename Element>
std::vector<Element> read(int64_t count) {
  std::vector<Element> values(count);
  std::cin.ignore().read(reinterpret_cast<char*>(values.data()), count * int64_t{sizeof(Element)});
  return values;
}

// Up to two sources join before each step, so that a batch has many places, and slots are used again.
void generate(Backend& backend, DType type, const Generator& model, int slots, int new_tokens) {
  std::vector<std::vector<int32_t>> sources;
  CacheShape shape = model.cache;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream ids(line);
    sources.emplace_back(std::istream_iterator<int32_t>(ids), std::istream_iterator<int32_t>());
    shape.source_tokens = std::max(shape.source_tokens, static_cast<int>(sources.back().size()));
  }
  shape.slots = slots;
  shape.new_tokens = new_tokens;
  const auto cache = backend.reserve_cache(shape, type);
  const auto encode = backend.prepare(model.encode, type, {2 * shape.source_tokens, 2, 0, cache.get()});
  const auto step = backend.prepare(model.step, type, {slots, slots, 0, cache.get()});

  std::vector<int> free_slots(slots);
  std::iota(free_slots.begin(), free_slots.end(), 0);
  std::vector<int32_t> source_in(slots);
  std::vector<Sequence> running;
  for (int32_t next = 0; next < std::ssize(sources) || !running.empty();) {
    std::vector<Sequence> joining;
    for (; joining.size() < 2 && !free_slots.empty() && next < std::ssize(sources); free_slots.pop_back()) {
      const int slot = free_slots.back();
      joining.push_back(
          {.length = static_cast<int>(sources[next].size()), .ids = sources[next], .slot = slot});
      running.push_back({.length = 1, .slot = slot});
      source_in[slot] = next++;
    }
    if (!joining.empty()) {
      backend.submit(*encode, {.sequences = joining});
      backend.wait();
    }
    backend.submit(*step, {.sequences = running, .optional_outputs = true});
    const BatchResult result = backend.wait();
    for (size_t i = 0; i < running.size(); ++i) {
      write(std::array{source_in[running[i].slot], result.tokens[i]});
      write(result.outputs[0].subspan(i * shape.vocabulary, shape.vocabulary));
      running[i].place =
          std::ranges::count(model.end_ids, result.tokens[i]) > 0 ? new_tokens : running[i].place + 1;
      if (running[i].place == new_tokens) free_slots.push_back(running[i].slot);
    }
    std::erase_if(running, [&](const Sequence& sequence) { return sequence.place == new_tokens; });
  }
}

// All in one batch.
void convert_pictures(Backend& backend, DType type, const Autoencoder& model, bool encodes) {
  std::vector<Sequence> sequences;
  std::vector<float> input;
  Capacity capacity;
  for (PictureSize size; std::cin >> size.width >> size.height;) {
    const std::vector<float> rows =
        encodes ? Autoencoder::rows_of_picture(read<uint8_t>(3 * size.pixels()))
                : model.rows_of_latents(read<float>(model.latent_channels * size.pixels()), true);
    input.insert(input.end(), rows.begin(), rows.end());
    sequences.push_back({.length = static_cast<int>(size.pixels()), .picture = size});
    capacity.tokens += sequences.back().length;
    ++capacity.sequences;
  }
  const auto program = backend.prepare(encodes ? model.encode : model.decode, type, capacity);
  const std::array inputs{std::span<const float>(input)};
  backend.submit(*program, {.sequences = sequences, .inputs = inputs});
  std::span<const float> output = backend.wait().outputs[0];
  const int64_t side = model.pixels_a_latent;
  for (const Sequence& sequence : sequences) {
    const auto [width, height] = sequence.picture;
    const std::span<const float> rows =
        output.first(encodes ? 2 * (width / side) * (height / side) * model.latent_channels
                             : 3 * side * side * sequence.length);
    output = output.subspan(rows.size());
    if (encodes) {
      write(model.latents_of_rows(rows, true));
      write(model.deviations_of_rows(rows, true));
    } else {
      write(rows);
      write(Autoencoder::picture_of_rows(rows));
    }
  }
}

void run(const std::vector<std::string>& arguments) {
  const Model model = read_model(arguments.at(3));
  const auto backend =
      open_backend(choose_devices(arguments[0]).devices.front(),
                   {.threads = usable_cpus(), .cuda_kernels = cuda_kernels_of_environment()});
  const DType type = choose_precision(arguments[1], backend->info());
  const std::vector words(arguments.begin() + 2, arguments.end());
  if (words[0] == "generate" && model.generator) {
    generate(*backend, type, *model.generator, std::stoi(words.at(2)), std::stoi(words.at(3)));
  } else if (words[0] != "generate" && model.autoencoder) {
    convert_pictures(*backend, type, *model.autoencoder, words[0] == "encode");
  } else {
    fail(Code::kInvalidArgument, "the model cannot {}", words[0]);
  }
}

}  // namespace
}  // namespace fuseline

int main(int count, char** arguments) {
  try {
    fuseline::run({arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
  return 0;
}
