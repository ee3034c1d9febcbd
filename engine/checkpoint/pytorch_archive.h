#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "engine/checkpoint/checkpoint.h"

namespace outrider {

// The tensors in the bytes of a state dict that torch.save wrote, which they point into. Nothing
// in the file is executed. Any bytes are safe to pass: an Error names `file` and the fault.
std::map<std::string, StoredTensor> parse_pytorch_archive(std::span<const std::byte> bytes,
                                                          const std::filesystem::path& file);

}  // namespace outrider
