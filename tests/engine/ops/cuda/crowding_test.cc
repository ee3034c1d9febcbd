// A GEMM beside the thread blocks of a router that has started early. Their loads crowd the load
// unit, and so hold up the GEMM's own reads of shared memory.

#include "tests/engine/ops/test_weight.h"

namespace outrider {
namespace {

void check_beside_a_router(Rig& rig, int rows, Fp8Blocks blocks, const FourBits& four_bits) {
  constexpr int kRuns = 60;
  constexpr int kHidden = 2048;
  constexpr int kInputs = 4096;
  constexpr int kRoutedRows = 100;
  const Weight weight = TestWeight(rig, kHidden, kInputs, blocks, four_bits).weight;
  const LinearArgs router{rig.upload(rig.random(kRoutedRows, kHidden)),
                          rig.upload(rig.random(264, kHidden)),
                          rig.blank(kRoutedRows, 264, DType::kFloat32)};
  LinearArgs gemm{rig.upload(rig.random(rows, kInputs)), weight, rig.blank(rows, kHidden)};
  Ops& ops = rig.ops();
  ops.prepare_linear(weight, rig.dtype(), rows);
  ops.linear(gemm);
  const Table alone = rig.read(gemm.out);

  const Matrix outs = rig.blank(kRuns * rows, kHidden);
  // Only a graph launches them as close together as a step does.
  const auto runs = rig.device().capture([&] {
    for (int run = 0; run < kRuns; ++run) {
      gemm.out = outs.slice(run * rows, rows);
      ops.linear(gemm);
      ops.linear(router);
    }
  });
  runs->replay();
  const Table got = rig.read(outs);
  for (int row = 0; row < got.rows; ++row) rig.expect_same(got, row, alone[row % rows]);
}

class Crowding : public OpsTest {};

TEST_P(Crowding, ChangesNoBitOfAGemm) {
  for (const int rows : {8, 40, 100, 128}) {
    run_case(concat(rows, " rows in FP8"), [&](Rig& rig) {
      check_beside_a_router(rig, rows, {{128, 128}}, {});
    });
    run_case(concat(rows, " rows in four bits"),
             [&](Rig& rig) { check_beside_a_router(rig, rows, {}, kFourBitKinds[0]); });
  }
}

INSTANTIATE_TEST_SUITE_P(, Crowding, testing::Values(DeviceKind::kCuda),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace outrider
