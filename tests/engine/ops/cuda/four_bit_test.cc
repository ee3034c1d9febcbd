// The four-bit GEMM kernels, called directly: all must give the same bits, whatever the tiling.

#include "engine/ops/cuda/four_bit/kernels.h"
#include "engine/ops/cuda/kernels.h"
#include "tests/engine/ops/test_weight.h"

namespace outrider {
namespace {

std::vector<FourBitTiling> all_four_bit_tilings() {
  std::vector<FourBitTiling> tilings;
  for (const int rows : {32, 64, 128}) {
    for (const int panels : {1, 2}) {
      for (const int warpgroups : {1, 2}) tilings.push_back({rows, panels, warpgroups});
    }
  }
  return tilings;
}

void check_four_bit_tilings(Rig& rig, int rows, int outputs, int inputs, const FourBits& kind) {
  CudaDevice& device = as_cuda(rig.device());
  Gemm gemm{{.in = rig.upload(rig.random(rows, inputs)),
             .weight = TestWeight(rig, outputs, inputs, {}, kind).weight,
             .bias = rig.upload(rig.random(1, outputs))}};
  for (const bool gated : {false, true}) {
    gemm.gated = gated;
    gemm.out = gated ? rig.blank(rows, outputs / 2) : rig.blank(rows, outputs, DType::kFloat32);
    launch_portable_four_bit(device, gemm);
    const Table expected = rig.read(gemm.out);
    const auto expect_same = [&](int count, const std::function<void()>& launch) {
      rig.clear(gemm.out);
      for (int run = 0; run < 2; ++run) launch();  // the second starts while the first runs
      const Table got = rig.read(gemm.out);
      for (int row = 0; row < count; ++row) rig.expect_same(got, row, expected[row]);
    };
    for (const int count : {1, 7, std::min(rows, 13), rows}) {
      Gemm few = gemm;
      few.in.rows = count;
      for (int cluster = 1; cluster <= (has_tiled_linear() ? 4 : 1); cluster *= 2) {
        rig.now_checking(
            concat(gated ? "gated " : "", count, " rows streamed, cluster of ", cluster));
        expect_same(count, [&] { launch_streamed_four_bit(device, few, cluster); });
      }
    }
    for (const FourBitTiling& tiling : all_four_bit_tilings()) {
      if (!has_tiled_linear() || !suits(tiling, gemm)) continue;
      rig.now_checking(concat(gated ? "gated " : "", tiling.rows, " x ", tiling.panels, " x ",
                              64 * tiling.warpgroups));
      expect_same(rows, [&] { launch_warpgroup_four_bit(device, gemm, tiling); });
    }
  }
}

class FourBitKernels : public OpsTest {};

// The shapes end inside a tile in every way, go round the ring, and have several tiles for a block.
TEST_P(FourBitKernels, GiveTheSameBitsWithEveryTiling) {
  for (const FourBits& kind : kFourBitKinds) {
    run_case(kind.name(), [&](Rig& rig) { check_four_bit_tilings(rig, 137, 288, 1184, kind); });
  }
  run_case("four chains",
           [](Rig& rig) { check_four_bit_tilings(rig, 13, 2368, 8576, kFourBitKinds[0]); });
  run_case("many tiles",
           [](Rig& rig) { check_four_bit_tilings(rig, 19, 17440, 48, kFourBitKinds[4]); });
}

INSTANTIATE_TEST_SUITE_P(, FourBitKernels, testing::Values(DeviceKind::kCuda),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace outrider
