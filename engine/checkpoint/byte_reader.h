#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "core/error.h"

namespace outrider {

// Reads little-endian fields from bytes that may be damaged, and throws rather than leave them.
class ByteReader {
  static_assert(std::endian::native == std::endian::little);

 public:
  // `what` names the bytes in messages, and must outlive this.
  ByteReader(std::string_view bytes, std::string_view what) : rest_(bytes), what_(what) {}

  std::string_view rest() const { return rest_; }

  std::string_view take(uint64_t count) {
    require(count <= rest_.size(), what_, " is truncated or damaged");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  template <class Integer>
  Integer read() {
    Integer value = 0;
    std::memcpy(&value, take(sizeof(value)).data(), sizeof(value));
    return value;
  }

  // A reader of what lies `offset` bytes further on.
  ByteReader at(uint64_t offset) const {
    ByteReader moved = *this;
    moved.take(offset);
    return moved;
  }

 private:
  std::string_view rest_;
  std::string_view what_;
};

}  // namespace outrider
