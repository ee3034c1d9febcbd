#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

namespace outrider {

// Where a container shows its own limits, with cgroup v2.
inline constexpr const char* kContainerLimits = "/sys/fs/cgroup";

// The cores that this process may run on, as far as its container's quota goes.
int available_cores(const std::filesystem::path& limits = kContainerLimits);

std::optional<size_t> container_memory_bytes(
    const std::filesystem::path& limits = kContainerLimits);

}  // namespace outrider
