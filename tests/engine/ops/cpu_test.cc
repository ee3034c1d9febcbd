#include <gmock/gmock.h>

#include <bit>
#include <numeric>

#include "engine/ops/cpu/ops.h"
#include "tests/engine/ops/sequences.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

using testing::HasSubstr;

// Every 16-bit value, the ties between neighbours, and the floats next to those ties.
std::vector<float> rounding_probes(const std::vector<float>& exact) {
  std::vector<float> probes = {65519.9F, 65520.0F, 3.4e38F, std::bit_cast<float>(0x7F800001)};
  for (size_t i = 0; i + 1 < exact.size(); ++i) {
    const float tie = exact[i] / 2 + exact[i + 1] / 2;
    probes.insert(probes.end(),
                  {exact[i], tie, std::nextafter(tie, INFINITY), std::nextafter(tie, -INFINITY)});
  }
  return probes;
}

int count_differences(const std::vector<float>& a, const std::vector<float>& b) {
  int differences = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const bool same_bits = std::bit_cast<uint32_t>(a[i]) == std::bit_cast<uint32_t>(b[i]);
    differences += same_bits || (std::isnan(a[i]) && std::isnan(b[i])) ? 0 : 1;
  }
  return differences;
}

std::vector<float> as_floats(const std::vector<uint16_t>& halves, DType dtype) {
  std::vector<float> values(halves.size());
  to_float(halves.data(), dtype, values);
  return values;
}

TEST(CpuOpsTest, VectorConversionsEqualTheScalarOnes) {
  std::vector<uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16}) {
    const std::vector<float> exact = as_floats(all, dtype);
    const std::vector<float> probes = rounding_probes(exact);
    std::vector<uint16_t> rounded(probes.size());
    from_float(probes, rounded.data(), dtype);
    for (const Kernels* kernels : supported_kernels()) {
      SCOPED_TRACE(concat(kernels->name(), ", ", name_of(dtype)));
      std::vector<float> widened(all.size());
      kernels->widen(all.data(), dtype, widened.data(), static_cast<int>(all.size()));
      EXPECT_EQ(count_differences(widened, exact), 0);
      std::vector<uint16_t> narrowed(probes.size());
      kernels->narrow(probes.data(), narrowed.data(), dtype, static_cast<int>(probes.size()));
      EXPECT_EQ(count_differences(as_floats(narrowed, dtype), as_floats(rounded, dtype)), 0);
    }
  }
}

class CpuContractTest : public testing::Test {
 protected:
  CpuDevice device_{1};
  std::unique_ptr<Ops> ops_ = make_cpu_ops(device_);
  Rig rig_{device_, *ops_, DType::kFloat32};
};

TEST_F(CpuContractTest, RefusesAProductThatWasNotAnnounced) {
  const LinearArgs args{rig_.blank(4, 8), rig_.blank(16, 8), rig_.blank(4, 16)};
  ops_->prepare_linear(args.weight, DType::kFloat32, 3);
  EXPECT_THAT(error_of([&] { ops_->linear(args); }),
              HasSubstr("4 rows by 16 x 8 were not prepared"));
}

TEST_F(CpuContractTest, RefusesSpansThatAGpuWouldMisread) {
  const Heads heads{1, 1, 8};
  const TestPages pages(rig_, heads, {8, 8});
  const TestBatch batch(rig_, {{0, 0, 2}, {1, 2, 2}});
  AttentionArgs args{batch.view(), rig_.blank(4, 8), pages.layer(), rig_.blank(4, 8)};
  const auto error = [&] { return error_of([&] { ops_->attention(args); }); };

  ops_->prepare_attention(1, 8, 3);
  EXPECT_THAT(error(), HasSubstr("position 3 was not prepared"));
  ops_->prepare_attention(1, 8, 8);
  const RowSpan across_sequences{0, 4};
  args.batch.spans = &across_sequences;
  args.batch.span_count = 1;
  EXPECT_THAT(error(), HasSubstr("a span of 4 rows from row 0 exceeds the batch"));
  args.batch.max_span_rows = 4;
  EXPECT_THAT(error(), HasSubstr("row 2 does not continue its span"));
}

}  // namespace
}  // namespace outrider
