// The frames are those of RFC 9113, and the headers are literals of RFC 7541 that no table remembers.
#include "server/http/http2_refusal.h"

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace fuseline {
namespace {

constexpr size_t kPrefaceBytes = 24;
constexpr size_t kFrameHeadBytes = 9;  // Length (3), type, flags, stream (4).

enum class FrameType : uint8_t { kHeaders = 1, kSettings = 4, kGoAway = 7 };
constexpr uint8_t kAcknowledges = 1;
constexpr uint8_t kEndsStreamAndHeaders = 1 | 4;

std::string big_endian(uint32_t value, int bytes) {
  std::string out;
  while (bytes-- > 0) out += static_cast<char>(value >> (8 * bytes));
  return out;
}

uint32_t from_big_endian(std::string_view bytes) {
  uint32_t value = 0;
  for (const unsigned char byte : bytes) value = value << 8 | byte;
  return value;
}

std::string frame(FrameType type, uint8_t flags, uint32_t stream, const std::string& payload = "") {
  return big_endian(payload.size(), 3) + static_cast<char>(type) + static_cast<char>(flags) +
         big_endian(stream, 4) + payload;
}

// A length under 127 is one byte, and one under 254 is two.
std::string literal(std::string_view value) {
  value = value.substr(0, 253);
  const std::string length =
      value.size() < 127 ? big_endian(value.size(), 1) : '\x7F' + big_endian(value.size() - 127, 1);
  return length + std::string(value);
}

std::string header(std::string_view name, std::string_view value) {
  return '\0' + literal(name) + literal(value);
}

}  // namespace

Wire::Task<void> refuse_http2(Wire& wire, std::string_view reason) {
  const std::string status = header(":status", "200") + header("content-type", "application/grpc") +
                             header("grpc-status", "14") + header("grpc-message", reason);
  // It follows the first refusal, as a client that got it sooner would connect again and not make its call.
  // Naming the last of all streams lets calls that are on their way be answered too.
  std::string go_away = frame(FrameType::kGoAway, 0, 0, big_endian(INT32_MAX, 4) + big_endian(0, 4));
  std::string out = frame(FrameType::kSettings, 0, 0);
  std::string head;
  size_t to_skip = kPrefaceBytes;
  std::vector<char> block(16 << 10);
  while (!wire.error) {
    const size_t count = co_await wire.read_some(block);
    for (const char byte : std::span(block).first(count)) {
      if (to_skip > 0) {
        --to_skip;
        continue;
      }
      head += byte;
      if (head.size() < kFrameHeadBytes) continue;
      to_skip = from_big_endian(head.substr(0, 3));
      const auto type = static_cast<FrameType>(head[3]);
      if (type == FrameType::kSettings && (head[4] & kAcknowledges) == 0)
        out += frame(type, kAcknowledges, 0);
      if (type == FrameType::kHeaders) {
        out += frame(type, kEndsStreamAndHeaders, from_big_endian(head.substr(5)), status) +
               std::exchange(go_away, "");
      }
      head.clear();
    }
    if (!wire.error) co_await wire.write(out);
    out.clear();
  }
}

}  // namespace fuseline
