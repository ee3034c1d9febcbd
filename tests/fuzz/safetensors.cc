// The input is a safetensors file. A mutation that changes the header's length would nearly always
// be refused at once, so a stated length of 0 stands for "up to the last closing brace".

#include "engine/checkpoint/safetensors.h"

#include <cstring>
#include <vector>

#include "tests/fuzz/stored_tensors.h"

namespace outrider {

void fuzz(std::string_view input) {
  constexpr size_t kLengthBytes = sizeof(uint64_t);
  std::vector<char> file(input.begin(), input.end());
  const size_t brace = input.rfind('}');
  if (input.starts_with(std::string(kLengthBytes, '\0')) && brace != std::string_view::npos) {
    const uint64_t length = brace + 1 - kLengthBytes;
    std::memcpy(file.data(), &length, kLengthBytes);
  }
  const auto bytes = std::as_bytes(std::span(file));
  check_tensors(parse_safetensors(bytes, "input"), bytes);
}

}  // namespace outrider
