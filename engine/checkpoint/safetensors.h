#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "engine/checkpoint/checkpoint.h"

namespace outrider {

// The tensors in the bytes of a safetensors file, which they point into. Any bytes are safe to
// pass: the tensors must cover the data exactly, or an Error names `file` and the tensor at fault.
std::map<std::string, StoredTensor> parse_safetensors(std::span<const std::byte> bytes,
                                                      const std::filesystem::path& file);

// A clone made without Git LFS has such a pointer in place of each large file.
void require_not_lfs_pointer(std::string_view bytes, const std::string& file);

}  // namespace outrider
