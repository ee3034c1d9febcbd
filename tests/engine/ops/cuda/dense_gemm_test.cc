// Our own GEMMs, called directly: at shapes that Ops would give to cuBLASLt, and with nothing of
// cuBLASLt's in the way of the race checker.

#include "engine/ops/cuda/kernels.h"
#include "tests/engine/ops/rig.h"

namespace outrider {
namespace {

void check_own_products(Rig& rig, int rows, int outputs, int inputs) {
  CudaDevice& device = as_cuda(rig.device());
  const Matrix in = rig.upload(rig.random(rows, inputs));
  const Matrix weight = rig.upload(rig.random(outputs, inputs));
  device.synchronize();  // a GEMM reads its weight without waiting
  const auto expect_alike = [&](const Matrix& got, const Matrix& expected) {
    const Table got_rows = rig.read(got);
    const Table expected_rows = rig.read(expected);
    for (int row = 0; row < rows; ++row) rig.expect_same(got_rows, row, expected_rows[row]);
  };

  const Matrix streamed = rig.blank(rows, outputs);
  const Matrix tiled = rig.blank(rows, outputs);
  launch_streamed_linear(device, {in, weight, streamed});
  // Each launch starts while the one before it runs.
  for (int run = 0; run < 3; ++run) launch_tiled_linear(device, {in, weight, tiled});
  expect_alike(tiled, streamed);

  const Matrix by_wgmma = rig.blank(rows, outputs);
  for (int run = 0; run < 3; ++run) launch_streamed_wgmma_linear(device, {in, weight, by_wgmma});
  expect_alike(by_wgmma, streamed);

  const Matrix activated = rig.blank(rows, outputs / 2);
  const Matrix fused = rig.blank(rows, outputs / 2);
  launch_glu(device, {streamed, activated});
  launch_tiled_gated_linear(device, {in, weight, tiled}, fused);
  expect_alike(fused, activated);
}

class DenseGemms : public OpsTest {};

// The sums of the second shape go round both kernels' rings, and the third has several tiles for
// each block. The last goes round the longer ring of wgmma's strips.
TEST_P(DenseGemms, HoppersKernelsEqualTheStreamedOne) {
  if (!has_tiled_linear()) GTEST_SKIP() << "needs a Hopper GPU";
  run_case("1 x 16 x 8", [](Rig& rig) { check_own_products(rig, 1, 16, 8); });
  run_case("15 x 272 x 1672", [](Rig& rig) { check_own_products(rig, 15, 272, 1672); });
  run_case("260 x 8720 x 72", [](Rig& rig) { check_own_products(rig, 260, 8720, 72); });
  run_case("5 x 784 x 8712", [](Rig& rig) { check_own_products(rig, 5, 784, 8712); });
}

// The next weight ends inside a piece of the prefetch.
TEST_P(DenseGemms, PrefetchingAndPacingChangeNoBit) {
  run_case("5 x 4096 x 512", [](Rig& rig) {
    CudaDevice& device = as_cuda(rig.device());
    LinearArgs args{rig.upload(rig.random(5, 512)), rig.upload(rig.random(4096, 512)),
                    rig.blank(5, 4096)};
    device.synchronize();
    launch_streamed_linear(device, args);
    const Table expected = rig.read(args.out);
    rig.clear(args.out);
    args.next_weight = rig.blank(300, 1096);
    launch_streamed_linear(device, args, {.fill_cycles = 20000});
    const Table got = rig.read(args.out);
    for (int row = 0; row < got.rows; ++row) rig.expect_same(got, row, expected[row]);
  });
}

INSTANTIATE_TEST_SUITE_P(, DenseGemms, testing::Values(DeviceKind::kCuda),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace outrider
