#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "engine/checkpoint/checkpoint.h"
#include "tests/fuzz/target.h"

namespace outrider {

// What the loader relies on when it copies a tensor out of a file.
inline void check_tensors(const std::map<std::string, StoredTensor>& tensors,
                          std::span<const std::byte> file) {
  for (const auto& [name, tensor] : tensors) {
    check_property(tensor.bytes.begin() >= file.begin() && tensor.bytes.end() <= file.end(),
                   "a tensor lies inside its file");
    int64_t elements = 1;
    for (const int64_t size : tensor.shape) {
      check_property(size >= 0 && !__builtin_mul_overflow(elements, size, &elements),
                     "a shape's sizes can be multiplied");
    }
    if (!tensor.dtype) continue;
    check_property(tensor.bytes.size() == elements * size_of(*tensor.dtype),
                   "a tensor has the bytes that its shape needs");
  }
}

}  // namespace outrider
