#include "server/http/proto_json.h"

#include <absl/strings/escaping.h>

#include <charconv>
#include <limits>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/ascii.h"
#include "base/status.h"

namespace fuseline {
namespace {

using google::protobuf::EnumDescriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

// The mapping allows a number in quotes.
template <typename Number>
Number read_number(const Json& json) {
  if (json.is_string()) {
    const std::string_view digits = json.string();
    Number value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    if (error == std::errc() && end == digits.end()) return value;
  }
  if constexpr (std::is_same_v<Number, float>) {
    return json.number();
  } else {
    return json.integer(std::numeric_limits<Number>::min(), std::numeric_limits<Number>::max());
  }
}

int read_enum(const Json& json, const EnumDescriptor& type) {
  if (json.is_number()) return read_number<int32_t>(json);
  // Every enum begins with PREFIX_UNSPECIFIED, and the other values have that prefix too.
  const size_t prefix = type.value(0)->name().rfind('_') + 1;
  const std::string wanted = json.is_string() ? ascii_lower(json.string()) : "";
  std::string names;
  for (int i = 0; i < type.value_count(); ++i) {
    const std::string name = ascii_lower(type.value(i)->name());
    if (wanted == name || wanted == name.substr(prefix)) return type.value(i)->number();
    names.append(i == 0 ? "one of " : ", ").append(type.value(i)->name());
  }
  json.reject(names);
}

std::string read_bytes(const Json& json, bool is_file) {
  std::string_view encoded = json.string();
  // What a browser makes of a file: "data:image/png;base64,...".
  if (encoded.starts_with("data:")) encoded.remove_prefix(encoded.find(',') + 1);
  std::string bytes;
  if (!absl::Base64Unescape(encoded, &bytes) && !absl::WebSafeBase64Unescape(encoded, &bytes)) {
    json.reject(is_file ? "a file's contents in base64 (the server opens no URL or path)"
                        : "bytes in base64");
  }
  return bytes;
}

// Sets a single field, or adds to a repeated one.
void read_value(const Json& json, const FieldDescriptor* field, Message* message) {
  const Reflection& access = *message->GetReflection();
  const bool add = field->is_repeated();
  const auto store = [&](auto adder, auto setter, auto value) {
    add ? (access.*adder)(message, field, value) : (access.*setter)(message, field, value);
  };
  switch (field->type()) {
    case FieldDescriptor::TYPE_MESSAGE:
      return read_message(json,
                          *(add ? access.AddMessage(message, field) : access.MutableMessage(message, field)));
    case FieldDescriptor::TYPE_STRING:
    case FieldDescriptor::TYPE_BYTES: {
      std::string bytes = field->type() == FieldDescriptor::TYPE_BYTES
                              ? read_bytes(json, field->name() == "image")
                              : std::string(json.string());
      if (add) return access.AddString(message, field, std::move(bytes));
      return access.SetString(message, field, std::move(bytes));
    }
    case FieldDescriptor::TYPE_BOOL:
      return store(&Reflection::AddBool, &Reflection::SetBool, json.boolean());
    case FieldDescriptor::TYPE_INT32:
      return store(&Reflection::AddInt32, &Reflection::SetInt32, read_number<int32_t>(json));
    case FieldDescriptor::TYPE_UINT32:
      return store(&Reflection::AddUInt32, &Reflection::SetUInt32, read_number<uint32_t>(json));
    case FieldDescriptor::TYPE_FLOAT:
      return store(&Reflection::AddFloat, &Reflection::SetFloat, read_number<float>(json));
    case FieldDescriptor::TYPE_ENUM:
      return store(&Reflection::AddEnumValue, &Reflection::SetEnumValue,
                   read_enum(json, *field->enum_type()));
    default:
      fail(Code::kInternal, "{} has a type that is not read from JSON", field->full_name());
  }
}

void read_field(const Json& json, const FieldDescriptor* field, Message& message) {
  const auto* oneof = field->real_containing_oneof();
  if (const auto* other =
          oneof ? message.GetReflection()->GetOneofFieldDescriptor(message, oneof) : nullptr) {
    fail(Code::kInvalidArgument, "{} cannot be sent beside {}; make each an input of its own", json.path(),
         other->name());
  }
  if (!field->is_repeated()) return read_value(json, field, &message);
  for (size_t i = 0; i < json.size(); ++i) read_value(json[i], field, &message);
}

// The value of a single field, or the one at `index` of a repeated field.
void write_value(const Message& message, const FieldDescriptor* field, int index, JsonWriter& out) {
  const Reflection& access = *message.GetReflection();
  const bool repeated = field->is_repeated();
  const auto load = [&](auto of_list, auto of_single) {
    return repeated ? (access.*of_list)(message, field, index) : (access.*of_single)(message, field);
  };
  switch (field->type()) {
    case FieldDescriptor::TYPE_MESSAGE:
      write_message(
          repeated ? access.GetRepeatedMessage(message, field, index) : access.GetMessage(message, field),
          out);
      break;
    case FieldDescriptor::TYPE_STRING:
      out.string(load(&Reflection::GetRepeatedString, &Reflection::GetString));
      break;
    case FieldDescriptor::TYPE_BYTES:
      out.base64(load(&Reflection::GetRepeatedString, &Reflection::GetString));
      break;
    case FieldDescriptor::TYPE_BOOL:
      out.boolean(load(&Reflection::GetRepeatedBool, &Reflection::GetBool));
      break;
    case FieldDescriptor::TYPE_INT32:
      out.integer(load(&Reflection::GetRepeatedInt32, &Reflection::GetInt32));
      break;
    case FieldDescriptor::TYPE_UINT32:
      out.integer(load(&Reflection::GetRepeatedUInt32, &Reflection::GetUInt32));
      break;
    case FieldDescriptor::TYPE_FLOAT:
      out.number(load(&Reflection::GetRepeatedFloat, &Reflection::GetFloat));
      break;
    case FieldDescriptor::TYPE_DOUBLE:
      out.number(load(&Reflection::GetRepeatedDouble, &Reflection::GetDouble));
      break;
    case FieldDescriptor::TYPE_ENUM:
      out.string(load(&Reflection::GetRepeatedEnum, &Reflection::GetEnum)->name());
      break;
    default:
      fail(Code::kInternal, "{} has a type that is not written as JSON", field->full_name());
  }
}

void write_field(const Message& message, const FieldDescriptor* field, JsonWriter& out) {
  if (!field->is_repeated()) return write_value(message, field, 0, out);
  const Reflection& access = *message.GetReflection();
  const int size = access.FieldSize(message, field);
  if (field->is_map()) {
    out.open_object();
    for (int i = 0; i < size; ++i) {
      const Message& entry = access.GetRepeatedMessage(message, field, i);
      out.any_key(entry.GetReflection()->GetString(entry, field->message_type()->map_key()));
      write_value(entry, field->message_type()->map_value(), 0, out);
    }
    out.close_object();
    return;
  }
  if (field->type() == FieldDescriptor::TYPE_FLOAT) {  // Nearly all of a reply, and faster together.
    std::vector<float> values(size);
    for (int i = 0; i < size; ++i) values[i] = access.GetRepeatedFloat(message, field, i);
    out.numbers(values);
    return;
  }
  out.open_list();
  for (int i = 0; i < size; ++i) write_value(message, field, i, out);
  out.close_list();
}

}  // namespace

void read_message(const Json& json, Message& message) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  if (!json.is_object()) json.reject(text("an object such as {{\"{}\": ...}}", type.field(0)->name()));
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor* field = type.field(i);
    Json value = json[field->name()];
    if (!value && field->json_name() != field->name()) value = json[field->json_name()];
    if (value) read_field(value, field, message);
  }
}

void write_message(const Message& message, JsonWriter& out) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  out.open_object();
  for (const FieldDescriptor* field : fields) write_field(message, field, out.key(field->json_name()));
  out.close_object();
}

}  // namespace fuseline
