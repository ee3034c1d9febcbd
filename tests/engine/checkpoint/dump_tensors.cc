// dump_tensors FOLDER...
// Prints a line of JSON for each folder's checkpoint: {name: [type, shape, bytes in hex]}, or the
// message that refuses it.

#include <iostream>

#include "core/error.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/quoted_name.h"

namespace outrider {
namespace {

std::string hex_of(std::span<const std::byte> bytes) {
  std::string text;
  for (const std::byte byte : bytes) {
    for (const int shift : {4, 0}) text += "0123456789abcdef"[static_cast<int>(byte) >> shift & 15];
  }
  return text;
}

std::string describe(const char* folder) {
  try {
    const Checkpoint checkpoint(folder);
    std::string all;
    for (const auto& [name, tensor] : checkpoint.tensors()) {
      std::string shape;
      for (const int64_t size : tensor.shape) shape += concat(shape.empty() ? "" : ",", size);
      all += concat(all.empty() ? "" : ",", quoted_name(name), R"(:[")", tensor.stored_type,
                    R"(",[)", shape, R"(],")", hex_of(tensor.bytes), R"("])");
    }
    return "{" + all + "}";
  } catch (const Error& error) {
    return quoted_name(error.what());
  }
}

}  // namespace
}  // namespace outrider

int main(int argc, char** argv) {
  for (int index = 1; index < argc; ++index) std::cout << outrider::describe(argv[index]) << '\n';
}
