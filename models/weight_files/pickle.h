// A Python pickle as inert data. Nothing is imported or called: a call is only written down.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string_view>
#include <vector>

#include "models/weight_files/weight_file.h"

namespace fuseline {

// Objects may share their items, and hold themselves.
struct Pickled {
  enum class Kind : uint8_t {
    kNone,
    kInteger,     // `number`. Also True and False.
    kBigInteger,  // `text` holds its bytes, the lowest first.
    kFloat,       // Its value is dropped.
    kString,      // `text`
    kGlobal,      // `module` and `text`
    kSequence,    // `items`, of a tuple or a list.
    kDictionary,  // `items` are keys and values in turn.
    kCall,        // Of the global `module` and `text` on `operand`. `items` were put in the result, as above.
    kPersistent,  // Something stored outside the pickle, whose id is `operand`.
  };

  Kind kind = Kind::kNone;
  int64_t number = 0;
  std::string_view module;
  std::string_view text;
  const Pickled* operand = nullptr;
  std::vector<const Pickled*> items;
};

// Its time and memory are bounded by the pickle's length.
class Pickle {
 public:
  // Throws for a global that it will not have.
  using CheckGlobal = std::function<void(const Pickled& global)>;

  // Reads one pickle of protocol 2 to 5, and leaves `reader` after it. Attributes that it sets are dropped.
  // Throws kDataLoss.
  Pickle(ByteReader& reader, const CheckGlobal& check_global);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Pickled& root() const { return *root_; }

 private:
  std::deque<Pickled> objects_;
  const Pickled* root_;
};

}  // namespace fuseline
