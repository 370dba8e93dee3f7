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

// What a message would cost once parsed, beyond the bytes of its strings. It stops at a fault, which the
// parser then finds too.
class ParsedCost {
 public:
  ParsedCost(const pb::Descriptor& type, pb::io::ZeroCopyInputStream& bytes) : stream_(&bytes) {
    add_message(type);
  }

  int64_t entries = 0;  // Strings and messages in lists.
  int64_t bytes = 0;    // Of integers in lists, which may have come in one byte each, and of unknown fields.

 private:
  using Wire = pb::internal::WireFormatLite;

  void add_message(const pb::Descriptor& type) {
    for (uint32_t tag = stream_.ReadTag(); tag != 0; tag = stream_.ReadTag()) {
      if (!add_field(type.FindFieldByNumber(Wire::GetTagFieldNumber(tag)), tag)) return;
    }
  }

  bool add_field(const pb::FieldDescriptor* field, uint32_t tag) {
    if (field == nullptr) return add_unknown(tag);
    const Wire::WireType own = Wire::WireTypeForFieldType(static_cast<Wire::FieldType>(field->type()));
    const bool packed = field->is_packable() && Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED;
    if (!packed && Wire::GetTagWireType(tag) != own) return add_unknown(tag);

    const bool wide = field->cpp_type() == pb::FieldDescriptor::CPPTYPE_INT64 ||
                      field->cpp_type() == pb::FieldDescriptor::CPPTYPE_UINT64;
    const int width = own != Wire::WIRETYPE_VARINT ? 0 : wide ? 8 : 4;
    if (field->is_repeated() && !field->is_packable()) ++entries;
    if (field->is_repeated() && !packed) bytes += width;
    if (field->message_type() == nullptr && !(packed && width > 0)) return Wire::SkipField(&stream_, tag);

    const auto limit = stream_.ReadLengthAndPushLimit();
    if (packed) {
      for (uint64_t number = 0; stream_.ReadVarint64(&number);) bytes += width;
    } else {
      add_message(*field->message_type());
    }
    stream_.PopLimit(limit);
    return true;
  }

  // Protobuf keeps each in a record with a string. A group may hold another in every two of its bytes.
  bool add_unknown(uint32_t tag) {
    constexpr int64_t kRecordBytes = 64;
    const int start = stream_.CurrentPosition();
    const bool skipped = Wire::SkipField(&stream_, tag);
    const bool group = Wire::GetTagWireType(tag) == Wire::WIRETYPE_START_GROUP;
    bytes += kRecordBytes * (1 + (group ? (stream_.CurrentPosition() - start) / 2 : 0));
    return skipped;
  }

  pb::io::CodedInputStream stream_;
};

}  // namespace

void check_parsed_size(const pb::Descriptor& type, pb::io::ZeroCopyInputStream& bytes,
                       const ParseLimits& most) {
  const ParsedCost cost(type, bytes);
  // KServe has two entries for a pair, and some for tensors and parameters. The engine holds to the exact
  // limit.
  constexpr int64_t kOtherEntries = 256;
  if ((cost.entries - kOtherEntries) / 2 > most.inputs) {
    fail(Code::kInvalidArgument,
         "the call has {} inputs, but no queue holds over {}; split the call, or raise --max-queued-inputs",
         cost.entries, most.inputs);
  }
  if (cost.bytes > most.bytes) {
    fail(Code::kInvalidArgument,
         "unpacking its numbers would make the message larger than max ({} vs. {}); split the call, or raise "
         "--max-message-bytes",
         cost.bytes, most.bytes);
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
