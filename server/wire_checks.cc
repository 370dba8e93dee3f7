#include "server/wire_checks.h"

#include <google/protobuf/unknown_field_set.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "fuseline/v1/inference.pb.h"
#include "server/escape.h"

namespace fuseline {
namespace {

namespace pb = google::protobuf;

struct BadString {
  std::string field;  // "pair.second"
  size_t byte = 0;
  int input = -1;
};

// Recursion is as deep as the schema, which has no cycle.
std::optional<BadString> find_bad_string(const pb::Descriptor& type, std::string_view bytes) {
  pb::UnknownFieldSet fields;
  if (!fields.ParseFromString(bytes)) return std::nullopt;
  std::map<int, int> seen;
  for (int i = 0; i < fields.field_count(); ++i) {
    const pb::UnknownField& value = fields.field(i);
    const pb::FieldDescriptor* field = type.FindFieldByNumber(value.number());
    if (field == nullptr || value.type() != pb::UnknownField::TYPE_LENGTH_DELIMITED) continue;
    const std::string_view contents = value.length_delimited();
    const int index = seen[value.number()]++;

    if (field->type() == pb::FieldDescriptor::TYPE_STRING) {
      const size_t valid = valid_utf8_bytes(contents);
      if (valid == contents.size()) continue;
      // The only repeated strings of a request are its texts.
      return field->is_repeated() ? BadString{.field = "text", .byte = valid, .input = index}
                                  : BadString{.field = std::string(field->name()), .byte = valid};
    } else if (field->type() == pb::FieldDescriptor::TYPE_MESSAGE) {
      std::optional<BadString> bad = find_bad_string(*field->message_type(), contents);
      if (!bad) continue;
      if (field->is_repeated() && field->message_type() == v1::Input::descriptor()) {
        bad->input = index;
      } else {
        bad->field = std::string(field->name()) + "." + bad->field;
      }
      return bad;
    }
  }
  return std::nullopt;
}

// It stops at a fault, which the parser then finds too.
int64_t count_entries(const pb::Descriptor& type, pb::io::CodedInputStream& stream) {
  using Wire = pb::internal::WireFormatLite;
  int64_t count = 0;
  for (uint32_t tag = stream.ReadTag(); tag != 0; tag = stream.ReadTag()) {
    const pb::FieldDescriptor* field = Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED
                                           ? type.FindFieldByNumber(Wire::GetTagFieldNumber(tag))
                                           : nullptr;
    if (field != nullptr && field->is_repeated() && !field->is_packable()) ++count;
    if (field != nullptr && field->message_type() != nullptr) {
      const auto limit = stream.ReadLengthAndPushLimit();
      count += count_entries(*field->message_type(), stream);
      stream.PopLimit(limit);
    } else if (!Wire::SkipField(&stream, tag)) {
      break;
    }
  }
  return count;
}

}  // namespace

void check_input_count(const pb::Descriptor& type, pb::io::ZeroCopyInputStream& bytes, int64_t most) {
  pb::io::CodedInputStream stream(&bytes);
  const int64_t count = count_entries(type, stream);
  // KServe has two entries for a pair, and some for tensors and parameters. The engine holds to the exact
  // limit.
  constexpr int64_t kOtherEntries = 256;
  if ((count - kOtherEntries) / 2 > most) {
    fail(Code::kInvalidArgument,
         "the call has {} inputs, but no queue holds over {}; split the call, or raise --max-queued-inputs",
         count, most);
  }
}

void check_reply_size(size_t bytes) {
  if (bytes <= INT32_MAX) return;
  fail(Code::kInvalidArgument, "the reply would have {} bytes, but Protobuf allows 2 GiB; split the call",
       bytes);
}

Status explain_bad_message(const pb::Descriptor& type, std::string_view bytes) {
  const std::optional<BadString> bad = find_bad_string(type, bytes);
  if (!bad) {
    return {Code::kInvalidArgument,
            text("the request is not a valid {}", std::string_view(type.full_name()))};
  }
  const std::string subject = bad->input < 0 ? "the request" : text("input {}", bad->input);
  return {Code::kInvalidArgument, text("{} is not valid UTF-8 at byte {} of its {}; encode it as UTF-8",
                                       subject, bad->byte, bad->field)};
}

}  // namespace fuseline
