#include "core/cpu/host_limits.h"

#include <sched.h>

#include <algorithm>
#include <fstream>

#include "core/portable.h"

namespace outrider {

int available_cores(const std::filesystem::path& limits) {
  cpu_set_t mask;
  int cores = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : 1;
  int64_t quota_us = 0;
  int64_t period_us = 0;
  if (std::ifstream(limits / "cpu.max") >> quota_us >> period_us && period_us > 0) {
    cores = std::min(cores, static_cast<int>(ceil_div(quota_us, period_us)));
  }
  return std::max(cores, 1);
}

// Without a limit the file says "max".
std::optional<size_t> container_memory_bytes(const std::filesystem::path& limits) {
  size_t bytes = 0;
  return std::ifstream(limits / "memory.max") >> bytes ? std::optional(bytes) : std::nullopt;
}

}  // namespace outrider
