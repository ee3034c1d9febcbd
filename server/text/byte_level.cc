#include "server/text/byte_level.h"

#include <array>
#include <cstdint>

#include "server/text/utf8.h"

namespace outrider {
namespace {

// Bytes that are printable in Latin-1 spell themselves; the other 68 take U+0100 onwards.
constexpr auto kCharacterOfByte = [] {
  std::array<char32_t, 256> characters{};
  char32_t next = 0x100;
  for (char32_t byte = 0; byte < characters.size(); ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = printable ? byte : next++;
  }
  return characters;
}();

constexpr int kNoByte = -1;

constexpr auto kByteOfCharacter = [] {
  std::array<int, 0x100 + 68> bytes{};
  bytes.fill(kNoByte);
  for (int byte = 0; byte < 256; ++byte) bytes[kCharacterOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes)
    append_character(spelling, kCharacterOfByte[static_cast<uint8_t>(byte)]);
  return spelling;
}

std::string bytes_of_spelling(std::string_view spelling) {
  std::string bytes;
  for (std::string_view rest = spelling; !rest.empty();) {
    const char32_t character = pop_front_character(rest);
    const int byte = character < kByteOfCharacter.size() ? kByteOfCharacter[character] : kNoByte;
    if (byte == kNoByte) return std::string(spelling);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace outrider
