#include "preprocess/text/json.h"

namespace fuseline::tokenize {
namespace {

// Far above any real vocabulary, and low enough that counting on from it cannot overflow.
constexpr uint64_t kMaxId = 1U << 30;
// Real files nest five deep. Copying a value recurses, so a damaged file must not nest without bound.
constexpr int kMaxDepth = 64;

}  // namespace

Json parse_object(std::string_view contents) {
  Json root = Json::parse(contents, [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > kMaxDepth) fail(Code::kDataLoss, "values are nested more than {} deep", kMaxDepth);
    return true;
  });
  if (!root.is_object()) fail(Code::kDataLoss, "expected a JSON object, but found {}", root.type_name());
  return root;
}

const Json& member(const Json& object, const char* key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

int32_t read_id(const Json& value) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() > kMaxId) {
    fail(Code::kDataLoss, "expected an id from 0 to {}, but found {:.40}", kMaxId, value.dump());
  }
  return value.get<int32_t>();
}

}  // namespace fuseline::tokenize
