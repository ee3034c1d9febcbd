#pragma once

#include <gtest/gtest.h>

#include <memory>

#include "core/device.h"

namespace outrider {

// A fixture whose tests run once on each back end. Without a GPU the CUDA run is skipped, and
// says so; with OUTRIDER_REQUIRE_GPU set it fails instead.
class BackendTest : public testing::TestWithParam<DeviceKind> {
 protected:
  void SetUp() override;
  Device& device() { return *device_; }

 private:
  std::unique_ptr<Device> device_;
};

void PrintTo(DeviceKind kind, std::ostream* out);

}  // namespace outrider

// Names the tests Suite.Name/cpu and Suite.Name/cuda.
#define OUTRIDER_ON_BOTH_BACKENDS(Suite)                                                  \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(DeviceKind::kCpu, DeviceKind::kCuda), \
                           testing::PrintToStringParamName())
