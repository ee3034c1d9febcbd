// Hopper's GEMM kernel, called directly: whatever the tiling, it must give the same bits.

#include "engine/ops/cuda/gemm/kernels.h"
#include "engine/ops/cuda/kernels.h"
#include "tests/engine/ops/test_weight.h"

namespace outrider {
namespace {

std::vector<GemmTiling> all_tilings() {
  std::vector<GemmTiling> tilings;
  for (const int warpgroups : {1, 2}) {
    for (const int panel : {32, 64, 128}) {
      for (const int panels : {1, 2}) {
        for (const int rows : {8, 16})
          tilings.push_back({warpgroups, panel, panels, 1, false, 1, 100, rows, rows == 8});
        for (const int cluster : {1, 2, 4}) {
          tilings.push_back({warpgroups, panel, panels, cluster, false, 1, 200});
          tilings.push_back({warpgroups, panel, panels, cluster, true, 2, 0});
        }
      }
    }
  }
  for (GemmTiling tiling : std::vector(tilings)) {
    tiling.relays = true;
    if (tiling.swapped_rows > 0) tilings.push_back(tiling);
  }
  return tilings;
}

void check_tilings(Rig& rig, int rows, int outputs, int inputs, Fp8Blocks blocks) {
  CudaDevice& device = as_cuda(rig.device());
  const Weight weight = TestWeight(rig, outputs, inputs, blocks).weight;
  Gemm gemm{{rig.upload(rig.random(rows, inputs)), weight, rig.blank(rows, outputs),
             blank_fp8_input(rig, weight, rows)}};
  if (blocks) {
    launch_quantize(device, {gemm.in, gemm.in_fp8});
    launch_warpgroup_gemm(device, gemm, {});
  } else {
    launch_streamed_linear(device, gemm);
  }
  Gemm gated = gemm;
  gated.gated = true;
  gated.out = rig.blank(rows, outputs / 2);
  launch_glu(device, {gemm.out, gated.out});

  for (const Gemm& each : {gemm, gated}) {
    const Table expected = rig.read(each.out);
    for (const GemmTiling& tiling : all_tilings()) {
      if (!suits(tiling, each)) continue;
      rig.now_checking(concat(each.gated ? "gated " : "", 64 * tiling.warpgroups, " x ",
                              tiling.panels, " x ", tiling.panel, ", cluster of ", tiling.cluster,
                              tiling.shares_weights ? " sharing weights" : "", ", swapped ",
                              tiling.swapped_rows, tiling.relays ? ", in relay" : ""));
      rig.clear(each.out);
      // The second starts while the first runs.
      for (int run = 0; run < 2; ++run) launch_warpgroup_gemm(device, each, tiling);
      const Table got = rig.read(each.out);
      for (int row = 0; row < rows; ++row) rig.expect_same(got, row, expected[row]);
    }
  }
}

class HopperGemm : public OpsTest {};

// The shapes end inside a tile in every way, go round the ring, and have several tiles for a block.
TEST_P(HopperGemm, GivesTheSameBitsWithEveryTiling) {
  if (!has_tiled_linear() || std::getenv("OUTRIDER_PORTABLE_GEMM") != nullptr)
    GTEST_SKIP() << "needs a Hopper GPU";
  run_case("1 x 16 x 16", [](Rig& rig) { check_tilings(rig, 1, 16, 16, kRowScales); });
  run_case("37 x 272 x 4752", [](Rig& rig) { check_tilings(rig, 37, 272, 4752, kRowScales); });
  run_case("blocks of 128", [](Rig& rig) { check_tilings(rig, 150, 512, 4496, {{128, 128}}); });
  run_case("7 x 8720 x 656", [](Rig& rig) { check_tilings(rig, 7, 8720, 656, kRowScales); });
  run_case("13 rows of blocks", [](Rig& rig) { check_tilings(rig, 13, 512, 4736, {{128, 128}}); });
  run_case("whole runs", [](Rig& rig) { check_tilings(rig, 137, 272, 4736, kRowScales); });
  run_case("blocks of 32", [](Rig& rig) { check_tilings(rig, 70, 192, 256, {{32, 128}}); });
  run_case("261 x 4368 x 144", [](Rig& rig) { check_tilings(rig, 261, 4368, 144, kRowScales); });
  run_case("16 bits", [](Rig& rig) { check_tilings(rig, 133, 272, 1672, {}); });
  run_case("16 bits, whole runs", [](Rig& rig) { check_tilings(rig, 7, 272, 1728, {}); });
}

INSTANTIATE_TEST_SUITE_P(, HopperGemm, testing::Values(DeviceKind::kCuda),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace outrider
