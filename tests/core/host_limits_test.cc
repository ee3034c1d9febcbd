#include "core/cpu/host_limits.h"

#include <gtest/gtest.h>

#include "tests/support/temp_folder.h"

namespace outrider {
namespace {

TEST(HostLimits, AContainerMayHaveLessThanItsMachine) {
  const TempFolder limits;
  const int all_cores = available_cores(limits.path());
  EXPECT_EQ(container_memory_bytes(limits.path()), std::nullopt);

  limits.write("cpu.max", "max 100000\n");
  limits.write("memory.max", "max\n");
  EXPECT_EQ(available_cores(limits.path()), all_cores);
  EXPECT_EQ(container_memory_bytes(limits.path()), std::nullopt);

  limits.write("cpu.max", "50000 100000\n");
  limits.write("memory.max", "8589934592\n");
  EXPECT_EQ(available_cores(limits.path()), 1);
  EXPECT_EQ(container_memory_bytes(limits.path()), size_t{8} << 30);
}

}  // namespace
}  // namespace outrider
