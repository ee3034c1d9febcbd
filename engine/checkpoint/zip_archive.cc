// An archive ends with a record that locates its directory, whose entries locate the local headers,
// each followed by its content. A field of all ones has its real value in a zip64 record.

#include "engine/checkpoint/zip_archive.h"

#include "engine/checkpoint/byte_reader.h"
#include "engine/checkpoint/quoted_name.h"

namespace outrider {
namespace {

constexpr std::string_view kLocalHeader = "PK\x03\x04";
constexpr std::string_view kDirectoryEntry = "PK\x01\x02";
constexpr std::string_view kEndRecord = "PK\x05\x06";
constexpr std::string_view kZip64EndRecord = "PK\x06\x06";
constexpr std::string_view kZip64Locator = "PK\x06\x07";
constexpr size_t kZip64LocatorBytes = 20;
constexpr size_t kMaxEndRecordBytes = 22 + UINT16_MAX;  // with the longest comment
constexpr uint16_t kZip64ExtraId = 1;
constexpr uint16_t kEncryptedFlag = 1;

struct Directory {
  uint64_t entries = 0;
  uint64_t offset = 0;
};

struct Entry {
  std::string_view name;
  uint64_t size = 0;
  uint64_t stored_size = 0;
  uint64_t header_offset = 0;
};

void expect(ByteReader& reader, std::string_view signature, const std::string& file) {
  require(reader.take(signature.size()) == signature, file,
          " is damaged: a zip record is not where the archive says");
}

Directory find_directory(const ByteReader& archive, const std::string& file) {
  const std::string_view bytes = archive.rest();
  const size_t tail = bytes.size() - std::min(bytes.size(), kMaxEndRecordBytes);
  const size_t found = bytes.substr(tail).rfind(kEndRecord);
  require(found != std::string_view::npos, file, " is truncated: it has no zip directory");
  const size_t end = tail + found;
  if (end < kZip64LocatorBytes ||
      !bytes.substr(end - kZip64LocatorBytes).starts_with(kZip64Locator)) {
    return {.entries = archive.at(end + 10).read<uint16_t>(),
            .offset = archive.at(end + 16).read<uint32_t>()};
  }
  ByteReader record = archive.at(archive.at(end - kZip64LocatorBytes + 8).read<uint64_t>());
  expect(record, kZip64EndRecord, file);
  return {.entries = record.at(28).read<uint64_t>(), .offset = record.at(44).read<uint64_t>()};
}

void read_zip64_extra(ByteReader extras, Entry& entry, const std::string& file) {
  while (!extras.rest().empty()) {
    const auto id = extras.read<uint16_t>();
    ByteReader extra(extras.take(extras.read<uint16_t>()), file);
    if (id != kZip64ExtraId) continue;
    for (uint64_t* field : {&entry.size, &entry.stored_size, &entry.header_offset}) {
      if (*field == UINT32_MAX) *field = extra.read<uint64_t>();
    }
    return;
  }
}

Entry read_entry(ByteReader& directory, const std::string& file) {
  expect(directory, kDirectoryEntry, file);
  directory.take(4);  // versions
  const auto flags = directory.read<uint16_t>();
  const auto compression = directory.read<uint16_t>();
  directory.take(8);  // time and checksum
  Entry entry;
  entry.stored_size = directory.read<uint32_t>();
  entry.size = directory.read<uint32_t>();
  const auto name_bytes = directory.read<uint16_t>();
  const auto extra_bytes = directory.read<uint16_t>();
  const auto comment_bytes = directory.read<uint16_t>();
  directory.take(8);  // disk and attributes
  entry.header_offset = directory.read<uint32_t>();
  entry.name = directory.take(name_bytes);
  read_zip64_extra({directory.take(extra_bytes), file}, entry, file);
  directory.take(comment_bytes);
  if (compression != 0 || (flags & kEncryptedFlag) != 0 || entry.size != entry.stored_size) {
    fail(ErrorCode::kInvalidArgument, file, ": entry ", quoted_name(std::string(entry.name)),
         " is compressed or encrypted, which torch.save never does");
  }
  return entry;
}

std::string_view content_of(const Entry& entry, const ByteReader& archive,
                            const std::string& file) {
  ByteReader header = archive.at(entry.header_offset);
  expect(header, kLocalHeader, file);
  header.take(22);  // what the directory has too
  const size_t name_bytes = header.read<uint16_t>();
  const size_t extra_bytes = header.read<uint16_t>();
  return header.at(name_bytes + extra_bytes).take(entry.size);
}

}  // namespace

std::map<std::string_view, std::string_view> parse_zip(std::string_view bytes,
                                                       const std::string& file) {
  const ByteReader archive(bytes, file);
  const Directory directory = find_directory(archive, file);
  ByteReader reader = archive.at(directory.offset);
  std::map<std::string_view, std::string_view> contents;
  for (uint64_t index = 0; index < directory.entries; ++index) {
    const Entry entry = read_entry(reader, file);
    const bool is_new = contents.emplace(entry.name, content_of(entry, archive, file)).second;
    require(is_new, file, " is damaged: two entries have one name");
  }
  return contents;
}

}  // namespace outrider
