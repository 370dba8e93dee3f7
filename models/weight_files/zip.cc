// The records are those of PKWARE's APPNOTE.TXT, sections 4.3 and 4.5.3.
#include "models/weight_files/zip.h"

#include <zlib.h>

#include "base/status.h"

namespace fuseline {
namespace {

constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryHeader = "PK\1\2";
constexpr std::string_view kDirectoryEnd = "PK\5\6";
constexpr std::string_view kDirectoryEnd64 = "PK\6\6";
constexpr std::string_view kLocator64 = "PK\6\7";

// Stands after the signature.
ByteReader record_at(const WeightFile& file, uint64_t offset, std::string_view signature) {
  ByteReader record(file, file.bytes(), "a zip record");
  record.take(offset);
  if (record.take(signature.size()) != signature)
    file.damaged(text("no zip record starts at byte {}", offset));
  return record;
}

struct ZipDirectory {
  uint64_t members = 0;
  uint64_t offset = 0;
};

ZipDirectory find_directory(const WeightFile& file) {
  constexpr size_t kEndBytes = 22;
  constexpr size_t kLongestEnd = kEndBytes + 0xFFFF;  // With a comment.
  constexpr size_t kLocatorBytes = 20;
  const std::string_view bytes = file.bytes();
  const size_t tail = bytes.size() - std::min(bytes.size(), kLongestEnd);
  const size_t found = bytes.substr(tail).rfind(kDirectoryEnd);
  if (found == std::string_view::npos || bytes.size() - tail - found < kEndBytes)
    file.damaged("it is cut short, and has lost its zip directory");
  const size_t end = tail + found;

  if (end >= kLocatorBytes && bytes.substr(end - kLocatorBytes).starts_with(kLocator64)) {
    ByteReader locator = record_at(file, end - kLocatorBytes, kLocator64);
    locator.take(4);  // A disk.
    ByteReader record = record_at(file, locator.number(8), kDirectoryEnd64);
    record.take(28);  // Its size, versions, disks, and the members on this disk.
    const uint64_t members = record.number(8);
    record.take(8);  // The directory's size.
    return {members, record.number(8)};
  }
  ByteReader record = record_at(file, end, kDirectoryEnd);
  record.take(6);  // Disks, and the members on this one.
  const uint64_t members = record.number(2);
  record.take(4);  // The directory's size.
  return {members, record.number(4)};
}

struct ZipMember {
  std::string_view path;
  bool plain = false;
  uint64_t crc = 0;
  uint64_t size = 0;
  uint64_t offset = 0;       // Of its local header.
  uint64_t next_header = 0;  // In the directory.
};

ZipMember member_at(const WeightFile& file, uint64_t offset) {
  ByteReader header = record_at(file, offset, kDirectoryHeader);
  ZipMember member;
  header.take(4);  // Versions.
  const bool encrypted = (header.number(2) & 1) != 0;
  member.plain = header.number(2) == 0 && !encrypted;
  header.take(4);  // The time.
  member.crc = header.number(4);
  uint64_t packed_size = header.number(4);
  member.size = header.number(4);
  const uint64_t path_bytes = header.number(2);
  const uint64_t extra_bytes = header.number(2);
  const uint64_t comment_bytes = header.number(2);
  header.take(8);  // A disk, and attributes.
  member.offset = header.number(4);
  member.path = header.take(path_bytes);

  // Extra field 1 holds the numbers that did not fit.
  for (ByteReader extra(file, header.take(extra_bytes), "a zip record"); !extra.rest().empty();) {
    const uint64_t id = extra.number(2);
    ByteReader field(file, extra.take(extra.number(2)), "a zip record");
    for (uint64_t* number : {&member.size, &packed_size, &member.offset}) {
      if (id == 1 && *number == 0xFFFF'FFFF) *number = field.number(8);
    }
  }
  header.take(comment_bytes);
  member.next_header = file.bytes().size() - header.rest().size();
  return member;
}

std::string_view content_of(const WeightFile& file, const ZipMember& member) {
  ByteReader header = record_at(file, member.offset, kLocalHeader);
  header.take(22);  // What the directory says too, or zeros.
  const uint64_t path_bytes = header.number(2);
  header.take(path_bytes + header.number(2));
  return header.take(member.size);
}

uint64_t crc_of(const WeightFile& file, std::string_view bytes) {
  constexpr size_t kResidentBytes = size_t{16} << 20;
  uLong crc = 0;
  for (size_t done = 0; done < bytes.size(); done += kResidentBytes) {
    const std::string_view part = bytes.substr(done, kResidentBytes);
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(part.data()), part.size());
    file.release_pages(part);
  }
  return crc;
}

}  // namespace

std::map<std::string_view, std::string_view> read_zip(const WeightFile& file) {
  std::map<std::string_view, std::string_view> contents;
  uint64_t room = file.bytes().size();
  for (auto [left, offset] = find_directory(file); left > 0; --left) {
    const ZipMember member = member_at(file, offset);
    offset = member.next_header;
    if (!member.plain) {
      fail(Code::kUnsupported,
           "{} holds {} compressed or encrypted, which torch.save never does; save it again", file.name(),
           name_text(member.path));
    }
    const std::string_view content = content_of(file, member);
    if (content.size() > room) file.damaged("its members overlap");
    room -= content.size();
    // torch writes 0 when it is told to save the time.
    if (member.crc != 0 && member.crc != crc_of(file, content))
      file.damaged(text("its member {} fails its checksum", name_text(member.path)));
    if (!contents.emplace(member.path, content).second)
      file.damaged(text("it has two members named {}", name_text(member.path)));
  }
  return contents;
}

}  // namespace fuseline
