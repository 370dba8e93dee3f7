// torch.save pickles a tensor as a call that would rebuild it from a storage, an offset, a shape and strides.
// The storages' bytes lie outside the pickle: since torch 1.6 in a zip archive beside it, and before that
// after it.
#include <algorithm>
#include <array>
#include <map>

#include "base/status.h"
#include "models/weight_files/pickle.h"
#include "models/weight_files/zip.h"

namespace fuseline {
namespace {

struct StorageType {
  std::string_view global;  // In the module torch.
  std::string_view name;
  int bytes;
};

constexpr std::array<StorageType, 10> kStorageTypes = {{{"FloatStorage", "F32", 4},
                                                        {"HalfStorage", "F16", 2},
                                                        {"BFloat16Storage", "BF16", 2},
                                                        {"DoubleStorage", "F64", 8},
                                                        {"LongStorage", "I64", 8},
                                                        {"IntStorage", "I32", 4},
                                                        {"ShortStorage", "I16", 2},
                                                        {"CharStorage", "I8", 1},
                                                        {"ByteStorage", "U8", 1},
                                                        {"BoolStorage", "BOOL", 1}}};

const StorageType* storage_type(const Pickled& global) {
  const auto* type = std::ranges::find(kStorageTypes, global.text, &StorageType::global);
  return global.module == "torch" && type != kStorageTypes.end() ? type : nullptr;
}

// Of a global, or a call of one.
bool is_ordered_dict(const Pickled& object) {
  return object.module == "collections" && object.text == "OrderedDict";
}
bool is_parameter(const Pickled& object) {
  return object.module == "torch._utils" && object.text == "_rebuild_parameter";
}
bool is_tensor(const Pickled& object) {
  return object.module == "torch._utils" &&
         (object.text == "_rebuild_tensor" || object.text == "_rebuild_tensor_v2");
}

class TorchFile {
 public:
  explicit TorchFile(const WeightFile& file) : file_(file) {}

  std::vector<StoredTensor> read_archive() {
    const auto members = read_zip(file_);
    // All lie in one folder, of any name.
    const std::string_view any = members.empty() ? "" : members.begin()->first;
    const std::string folder(any.substr(0, any.find('/') + 1));
    const auto order = members.find(folder + "byteorder");
    require_little_endian(order == members.end() || order->second == "little");
    const auto pickle = members.find(folder + "data.pkl");
    if (pickle == members.end()) file_.damaged("it is a zip archive without torch's data.pkl");

    ByteReader reader(file_, pickle->second, "its pickle");
    read_tensors(unpickle(reader).root());
    const std::string data = folder + "data/";
    for (const auto& [path, bytes] : members) {
      const auto storage =
          path.starts_with(data) ? storages_.find(path.substr(data.size())) : storages_.end();
      if (storage != storages_.end()) storage->second.bytes = bytes;
    }
    return finish();
  }

  // Five pickles, and then each storage's length and bytes.
  std::vector<StoredTensor> read_stream() {
    constexpr std::string_view kMagic = "\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";
    ByteReader reader(file_, file_.bytes(), "it");
    if (!file_.bytes().starts_with('\x80') || unpickle(reader).root().text != kMagic)
      file_.damaged("it does not start as the files of torch.save do");
    expect(integer(unpickle(reader).root()) == 1001, "its version");
    const Pickle machine = unpickle(reader);
    for (const auto& [key, value] : entries(machine.root()))
      require_little_endian(key->text != "little_endian" || value->number == 1);

    read_tensors(unpickle(reader).root());
    const Pickle keys = unpickle(reader);
    for (const Pickled* key : sequence(keys.root(), 0)) {
      const auto found = storages_.find(storage_key(*key));
      if (found == storages_.end()) fail_not_tensors();
      Storage& storage = found->second;
      expect(reader.number(8) == static_cast<uint64_t>(storage.size), "a storage's length");
      storage.bytes = reader.take(storage.size * storage.type->bytes);
    }
    if (!reader.rest().empty()) file_.damaged(text("{} bytes follow its last storage", reader.rest().size()));
    return finish();
  }

 private:
  using Kind = Pickled::Kind;
  static constexpr size_t kMostDimensions = 16;
  static constexpr size_t kLongestKey = 64;
  static constexpr int64_t kLargestNumber = int64_t{1} << 52;

  struct Storage {
    const StorageType* type = nullptr;
    int64_t size = 0;  // In elements.
    std::string_view bytes;
  };
  struct View {
    StoredTensor tensor;
    const Storage* storage = nullptr;
    int64_t offset = 0;  // In elements.
  };

  void expect(bool condition, std::string_view what) const {
    if (!condition) file_.damaged(text("{} is not as torch.save writes it", what));
  }
  void require_little_endian(bool is) const {
    if (!is) fail(Code::kUnsupported, "{} was saved on a big-endian machine; {}", file_.name(), kAdvice);
  }
  [[noreturn]] void fail_not_tensors() const {
    fail(Code::kUnsupported, "{} is not a flat dictionary of tensors, as a model's state_dict is; {}",
         file_.name(), kAdvice);
  }
  static constexpr std::string_view kAdvice =
      "if you trust it, load it in Python and call the model's save_pretrained";

  Pickle unpickle(ByteReader& reader) const {
    return {reader, [this](const Pickled& global) {
              if (is_ordered_dict(global) || is_parameter(global) || is_tensor(global) ||
                  storage_type(global) != nullptr) {
                return;
              }
              fail(Code::kUnsupported,
                   "{} calls for the Python object {}.{}, but only plain tensors are read; {}", file_.name(),
                   name_text(global.module), name_text(global.text), kAdvice);
            }};
  }

  int64_t integer(const Pickled& object) const {
    expect(object.kind == Kind::kInteger && object.number >= 0 && object.number <= kLargestNumber,
           "a number");
    return object.number;
  }
  const std::vector<const Pickled*>& sequence(const Pickled& object, size_t least) const {
    expect(object.kind == Kind::kSequence && object.items.size() >= least, "a tuple");
    return object.items;
  }
  std::vector<int64_t> integers(const Pickled& object) const {
    expect(sequence(object, 0).size() <= kMostDimensions, "a shape");
    std::vector<int64_t> numbers;
    numbers.reserve(object.items.size());
    for (const Pickled* item : object.items) numbers.push_back(integer(*item));
    return numbers;
  }
  std::string_view storage_key(const Pickled& object) const {
    expect(object.kind == Kind::kString && object.text.size() <= kLongestKey, "a storage's key");
    return object.text;
  }

  std::vector<std::pair<const Pickled*, const Pickled*>> entries(const Pickled& dictionary) const {
    const bool ordered = dictionary.kind == Kind::kCall && is_ordered_dict(dictionary);
    if (!ordered && dictionary.kind != Kind::kDictionary) fail_not_tensors();
    std::vector<std::pair<const Pickled*, const Pickled*>> pairs;
    // Python 2 gave an OrderedDict its pairs as an argument.
    if (ordered && !dictionary.operand->items.empty()) {
      for (const Pickled* pair : sequence(*dictionary.operand->items[0], 0))
        pairs.emplace_back(sequence(*pair, 2).front(), sequence(*pair, 2).back());
    }
    for (size_t i = 0; i < dictionary.items.size(); i += 2)
      pairs.emplace_back(dictionary.items[i], dictionary.items[i + 1]);
    return pairs;
  }

  // Its id is ("storage", type, key, device, elements). The old format adds None, where torch 0.3 had a view.
  const Storage& storage(const Pickled& object) {
    expect(object.kind == Kind::kPersistent, "a storage");
    const auto& id = sequence(*object.operand, 5);
    const Storage wanted = {storage_type(*id[1]), integer(*id[4])};
    expect(
        id[0]->text == "storage" && wanted.type != nullptr && (id.size() == 5 || id[5]->kind == Kind::kNone),
        "a storage");
    const Storage& known = storages_.try_emplace(storage_key(*id[2]), wanted).first->second;
    expect(known.type == wanted.type && known.size == wanted.size, "a shared storage");
    return known;
  }

  void read_tensors(const Pickled& root) {
    for (auto [name, value] : entries(root)) {
      if (value->kind == Kind::kCall && is_parameter(*value)) value = sequence(*value->operand, 1).front();
      if (value->kind != Kind::kCall || !is_tensor(*value)) continue;
      const auto& arguments = sequence(*value->operand, 4);
      // After the gradient's flag and hooks come the marks of a negated or conjugated view.
      if (arguments.size() > 6 && !arguments[6]->items.empty()) fail_not_tensors();
      const Storage& stored = storage(*arguments[0]);
      StoredTensor tensor = {.name = name_text(name->text),
                             .type = std::string(stored.type->name),
                             .shape = integers(*arguments[2]),
                             .strides = integers(*arguments[3])};
      expect(name->kind == Kind::kString && tensor.shape.size() == tensor.strides.size(), "a tensor");
      views_.push_back({std::move(tensor), &stored, integer(*arguments[1])});
    }
    if (views_.empty()) fail_not_tensors();
  }

  StoredTensor place(View view) const {
    auto& [tensor, storage, offset] = view;
    if (std::ssize(storage->bytes) != storage->size * storage->type->bytes) {
      file_.damaged(text("the storage of tensor {} has {} bytes, not {}", tensor.name, storage->bytes.size(),
                         storage->size * storage->type->bytes));
    }
    auto last = static_cast<double>(offset);
    double count = 1;
    bool dense = true;
    for (size_t i = tensor.shape.size(); i-- > 0;) {
      const auto size = static_cast<double>(tensor.shape[i]);
      const auto stride = static_cast<double>(tensor.strides[i]);
      last += (size - 1) * stride;
      dense = dense && (size == 1 || stride == count);
      count *= size;
    }
    const auto room = static_cast<double>(storage->size);
    if (count > 0 && last >= room) file_.damaged(text("tensor {} reaches past its storage", tensor.name));
    // A stride of 0 can make a tensor of any size from one number.
    if (float_type(tensor.type) && count > static_cast<double>(file_.bytes().size())) {
      fail(Code::kUnsupported, "{} expands tensor {} to {}, more numbers than it has bytes; {}", file_.name(),
           tensor.name, shape_text(tensor.shape), kAdvice);
    }
    if (dense) tensor.strides.clear();
    tensor.data = file_.share(storage->bytes.substr(std::min(offset, storage->size) * storage->type->bytes));
    return std::move(tensor);
  }

  std::vector<StoredTensor> finish() {
    std::vector<StoredTensor> tensors;
    tensors.reserve(views_.size());
    for (View& view : views_) tensors.push_back(place(std::move(view)));
    return tensors;
  }

  const WeightFile& file_;
  std::map<std::string_view, Storage> storages_;
  std::vector<View> views_;
};

}  // namespace

std::vector<StoredTensor> read_torch_file(const WeightFile& file) {
  return file.bytes().starts_with("PK\3\4") ? TorchFile(file).read_archive() : TorchFile(file).read_stream();
}

}  // namespace fuseline
