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
      // The only repeated strings of a request are the texts to rerank.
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

}  // namespace

void check_input_count(pb::io::ZeroCopyInputStream& bytes, std::span<const ModelInfo* const> models) {
  using Wire = pb::internal::WireFormatLite;
  constexpr int kInputs = v1::EmbedRequest::kInputsFieldNumber;
  static_assert(
      kInputs == v1::RerankRequest::kTextsFieldNumber && kInputs == v1::ClassifyRequest::kInputsFieldNumber &&
      kInputs == v1::TagRequest::kInputsFieldNumber && kInputs == v1::TokenizeRequest::kInputsFieldNumber);
  int64_t count = 0;
  pb::io::CodedInputStream stream(&bytes);
  for (uint32_t tag = stream.ReadTag(); tag != 0 && Wire::SkipField(&stream, tag); tag = stream.ReadTag()) {
    count += Wire::GetTagFieldNumber(tag) == kInputs ? 1 : 0;
  }
  int64_t most = 0;
  for (const ModelInfo* model : models) most = std::max(most, model->max_queued_inputs);
  if (count > most) {
    fail(Code::kInvalidArgument,
         "the call has {} inputs, but no queue holds over {}; split the call, or raise --max-queued-inputs",
         count, most);
  }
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
