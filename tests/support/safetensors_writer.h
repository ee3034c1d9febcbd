#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace outrider {

struct NamedTensor {
  std::string name;
  std::vector<int64_t> shape;
  std::vector<float> values;
};

// Writes the tensors in the given order, rounded to `dtype`.
void write_safetensors(const std::filesystem::path& file, const std::vector<NamedTensor>& tensors,
                       DType dtype);

// The bytes of a safetensors file with any header, sound or not.
std::string safetensors_bytes(const std::string& header, const std::string& data);

}  // namespace outrider
