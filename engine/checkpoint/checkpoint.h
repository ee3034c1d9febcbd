#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/device.h"
#include "core/dtype.h"

namespace outrider {

// A tensor as a checkpoint stores it.
struct StoredTensor {
  std::string stored_type;     // as safetensors spells it: "BF16", "I64", ...
  std::optional<DType> dtype;  // absent for a type that is not one of ours
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;  // mapped: only what is touched gets read. Maybe unaligned.
  std::filesystem::path file;
};

// For messages: "tensor NAME in FILE", and "[2, 3]".
std::string label_of(const std::string& name, const StoredTensor& tensor);
std::string shape_text(const std::vector<int64_t>& shape);

// The tensors in a folder's model.safetensors, or else its pytorch_model.bin, or in the shards that
// the index file of either lists. Opening reads the headers alone, and refuses a truncated or
// inconsistent file by name.
class Checkpoint {
 public:
  explicit Checkpoint(const std::filesystem::path& folder);

  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

 private:
  std::vector<Memory> mappings_;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace outrider
