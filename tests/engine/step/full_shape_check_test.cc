// The benchmark's check of the promise, on tiny models and with faults for it to find.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>

#include "bench/step/invariance.h"
#include "bench/step/traced_ops.h"
#include "core/backend.h"
#include "engine/resolve.h"
#include "tests/engine/support/random_models.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

// Zeroes the experts' results in the first `faults` GEMMs of them that have 100 rows.
class SpoiltExperts final : public TracedOps {
 public:
  SpoiltExperts(Device& device, Ops& inner, int faults)
      : TracedOps(device, inner), device_(device), faults_(faults) {}

  void linear(const LinearArgs& args) override {
    TracedOps::linear(args);
    if (args.routing.rows == 100 && faults_-- > 0) device_.fill(args.out.data, 0, args.out.bytes());
  }

 private:
  Device& device_;
  int faults_;
};

int check_gpt_oss_with_faults(int faults) {
  constexpr int kRows = 2048;
  const RandomModels models(kRows, RandomModels::kGptOss);
  const std::unique_ptr<Device> device = make_device({.kind = DeviceKind::kCpu});
  const std::unique_ptr<Ops> sound = make_ops(*device);
  SpoiltExperts ops(*device, *sound, faults);
  EngineOptions options = models.plain();
  options.device = DeviceKind::kCpu;
  options.max_num_batched_tokens = kRows;
  return check_row_invariance(*device, ops, resolve(options, GpuPolicy::kMustExist).config);
}

TEST(FullShapeCheck, PassesSoundOps) { EXPECT_EQ(check_gpt_oss_with_faults(0), 723); }

TEST(FullShapeCheck, NamesTheOpThatDependsOnTheBatch) {
  EXPECT_THAT(error_of([] { check_gpt_oss_with_faults(std::numeric_limits<int>::max()); }),
              testing::ContainsRegex("^1 rows from row 0 of 100 .* in 8 of 8 more runs.* linear of "
                                     "[0-9]+ x [0-9]+ for each expert$"));
}

TEST(FullShapeCheck, TellsAFaultThatDoesNotRecur) {
  EXPECT_THAT(error_of([] { check_gpt_oss_with_faults(1); }),
              testing::ContainsRegex(" in 0 of 8 more runs.* no op differs$"));
}

}  // namespace
}  // namespace outrider
