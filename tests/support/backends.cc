#include "tests/support/backends.h"

#include <cstdlib>

#include "core/backend.h"

namespace outrider {

void BackendTest::SetUp() {
  if (GetParam() == DeviceKind::kCuda) {
    if (const GpuSurvey survey = survey_gpus(); survey.usable == 0) {
      ASSERT_EQ(std::getenv("OUTRIDER_REQUIRE_GPU"), nullptr) << "no GPU: " << survey.reason;
      GTEST_SKIP() << "needs a GPU";
    }
  }
  device_ = make_device({.kind = GetParam(), .cpu_threads = 2});
}

void PrintTo(DeviceKind kind, std::ostream* out) {
  *out << (kind == DeviceKind::kCpu ? "cpu" : "cuda");
}

}  // namespace outrider
