// The input is an archive, or else a pickle, which gets a sound archive put round it. Inside an
// archive, a pickle could not change its length without breaking the zip directory.

#include "engine/checkpoint/pytorch_archive.h"

#include <vector>

#include "core/error.h"
#include "tests/fuzz/stored_tensors.h"

namespace outrider {
namespace {

std::string little_endian(size_t value, size_t bytes) {
  return {reinterpret_cast<const char*>(&value), bytes};
}

std::string zeros(size_t bytes) { return std::string(bytes, '\0'); }

std::string zip(const std::map<std::string, std::string>& entries) {
  std::string contents;
  std::string directory;
  for (const auto& [name, content] : entries) {
    const std::string size = little_endian(content.size(), 4);
    const std::string sizes = size + size + little_endian(name.size(), 2);
    directory +=
        concat("PK\x01\x02", zeros(16), sizes, zeros(12), little_endian(contents.size(), 4), name);
    contents += concat("PK\x03\x04", zeros(14), sizes, zeros(2), name, content);
  }
  const std::string count = little_endian(entries.size(), 2);
  return concat(contents, directory, "PK\x05\x06", zeros(4), count, count,
                little_endian(directory.size(), 4), little_endian(contents.size(), 4), zeros(2));
}

std::string archive_round(std::string_view pickle) {
  return zip(
      {{"a/data.pkl", std::string(pickle)}, {"a/data/0", zeros(96)}, {"a/data/1", zeros(7)}});
}

}  // namespace

void fuzz(std::string_view input) {
  const std::string archive = input.starts_with("PK") ? std::string(input) : archive_round(input);
  const std::vector<char> file(archive.begin(), archive.end());  // with no terminator to overread
  const auto bytes = std::as_bytes(std::span(file));
  check_tensors(parse_pytorch_archive(bytes, "input"), bytes);
}

}  // namespace outrider
