// Pickle's stack machine, with the instructions that Python's pickletools module describes.
#include "models/weight_files/pickle.h"

#include <map>
#include <utility>

#include "base/status.h"

namespace fuseline {
namespace {

// A tensor takes about forty.
constexpr int kMostInstructions = 1 << 22;

enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8A,
  kShortBinUnicode = 0x8C,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

class PickleMachine {
 public:
  PickleMachine(ByteReader& in, const Pickle::CheckGlobal& check_global, std::deque<Pickled>& objects)
      : in_(in), check_global_(check_global), objects_(objects) {}

  const Pickled* run() {
    for (int count = 0; count < kMostInstructions; ++count) {
      const auto opcode = static_cast<Opcode>(in_.number(1));
      if (opcode == Opcode::kStop) return pop();
      execute(opcode);
    }
    damaged(text("more than {} instructions", kMostInstructions));
  }

 private:
  using Kind = Pickled::Kind;
  using Items = std::vector<const Pickled*>;

  void execute(Opcode opcode) {
    using enum Opcode;
    // clang-format off
    switch (opcode) {
      case kProto:           in_.take(1); break;
      case kFrame:           in_.take(8); break;
      case kMark:            marks_.push_back(stack_.size()); break;
      case kNone:            push({}); break;
      case kNewFalse:        push({Kind::kInteger, 0}); break;
      case kNewTrue:         push({Kind::kInteger, 1}); break;
      case kBinInt1:         push({Kind::kInteger, static_cast<int64_t>(in_.number(1))}); break;
      case kBinInt2:         push({Kind::kInteger, static_cast<int64_t>(in_.number(2))}); break;
      case kBinInt:          push_signed(4); break;
      case kLong1:           push_signed(static_cast<int>(in_.number(1))); break;
      case kBinFloat:        push({.kind = Kind::kFloat, .text = in_.take(8)}); break;
      case kShortBinString:
      case kShortBinUnicode: push({.kind = Kind::kString, .text = in_.take(in_.number(1))}); break;
      case kBinString:
      case kBinUnicode:      push({.kind = Kind::kString, .text = in_.take(in_.number(4))}); break;
      case kEmptyList:
      case kEmptyTuple:      push({Kind::kSequence}); break;
      case kTuple1:          push({.kind = Kind::kSequence, .items = pop(1)}); break;
      case kTuple2:          push({.kind = Kind::kSequence, .items = pop(2)}); break;
      case kTuple3:          push({.kind = Kind::kSequence, .items = pop(3)}); break;
      case kTuple:           push({.kind = Kind::kSequence, .items = pop_to_mark()}); break;
      case kEmptyDict:       push({Kind::kDictionary}); break;
      case kAppend:          append(pop(1)); break;
      case kAppends:         append(pop_to_mark()); break;
      case kSetItem:         set_items(pop(2)); break;
      case kSetItems:        set_items(pop_to_mark()); break;
      case kBinPut:          memo_[in_.number(1)] = top(); break;
      case kLongBinPut:      memo_[in_.number(4)] = top(); break;
      case kMemoize:         memo_.emplace(memo_.size(), top()); break;
      case kBinGet:          recall(in_.number(1)); break;
      case kLongBinGet:      recall(in_.number(4)); break;
      case kGlobal:          push_global({.kind = Kind::kGlobal, .module = in_.line(), .text = in_.line()}); break;
      case kStackGlobal:     push_named_global(pop(2)); break;
      case kReduce:          push_call(pop(2)); break;
      case kBuild:           pop(); break;
      case kBinPersId:       push({.kind = Kind::kPersistent, .operand = pop()}); break;
      default:               damaged(text("instruction {:#04x}, which no tensor needs", static_cast<int>(opcode)));
    }
    // clang-format on
  }

  [[noreturn]] void damaged(std::string_view what) const {
    in_.file().damaged(text("its pickle has {}", what));
  }
  void require(bool condition) const {
    if (!condition) damaged("an instruction without the operands that it needs");
  }

  void push(Pickled object) { stack_.push_back(&objects_.emplace_back(std::move(object))); }

  void push_signed(int bytes) {
    if (bytes > 8) return push({.kind = Kind::kBigInteger, .text = in_.take(bytes)});
    const int unused = (64 - 8 * bytes) % 64;
    push({Kind::kInteger, static_cast<int64_t>(in_.number(bytes) << unused) >> unused});
  }

  void push_global(Pickled global) {
    check_global_(global);
    push(std::move(global));
  }
  void push_named_global(const Items& names) {
    require(names[0]->kind == Kind::kString && names[1]->kind == Kind::kString);
    push_global({.kind = Kind::kGlobal, .module = names[0]->text, .text = names[1]->text});
  }

  void push_call(const Items& parts) {
    require(parts[0]->kind == Kind::kGlobal && parts[1]->kind == Kind::kSequence);
    push({.kind = Kind::kCall, .module = parts[0]->module, .text = parts[0]->text, .operand = parts[1]});
  }

  void recall(uint64_t index) {
    const auto found = memo_.find(index);
    require(found != memo_.end());
    stack_.push_back(found->second);
  }

  // What lies below the last mark is out of reach.
  size_t depth() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  Pickled* top() const {
    require(depth() > 0);
    return stack_.back();
  }
  const Pickled* pop() { return pop(1).front(); }
  Items pop(size_t count) {
    require(count <= depth());
    Items items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }
  Items pop_to_mark() {
    require(!marks_.empty());
    Items items = pop(depth());
    marks_.pop_back();
    return items;
  }

  void append(const Items& items) {
    require(top()->kind == Kind::kSequence);
    top()->items.insert(top()->items.end(), items.begin(), items.end());
  }
  void set_items(const Items& items) {
    require((top()->kind == Kind::kDictionary || top()->kind == Kind::kCall) && items.size() % 2 == 0);
    top()->items.insert(top()->items.end(), items.begin(), items.end());
  }

  ByteReader& in_;
  const Pickle::CheckGlobal& check_global_;
  std::deque<Pickled>& objects_;
  std::vector<Pickled*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, Pickled*> memo_;
};

}  // namespace

Pickle::Pickle(ByteReader& reader, const CheckGlobal& check_global)
    : root_(PickleMachine(reader, check_global, objects_).run()) {}

}  // namespace fuseline
