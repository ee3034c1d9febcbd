#include "tests/engine/ops/rig.h"

namespace outrider {
namespace {

void check_swiglu(Rig& rig, int rows, int width) {
  Table gate_up = rig.random(rows + 1, 2 * width, 12);
  constexpr float kExtremeGates[] = {0, 1e-4F, 30, -30, 88, -88, 5000, -5000};
  std::copy(std::begin(kExtremeGates), std::end(kExtremeGates), gate_up[0].begin());
  gate_up.set_row(rows, Table(1, 2 * width, NAN)[0]);
  rig.round(gate_up);
  const Matrix out = rig.blank(rows + 1, width);
  rig.ops().swiglu({.gate_up = rig.upload(gate_up), .out = out});

  const Table got = rig.read(out);
  for (int i = 0; i < width; ++i) {
    for (int row = 0; row < rows; ++row) {
      const double gate = gate_up[row][i];
      const double value = gate / (1 + std::exp(-gate)) * gate_up[row][width + i];
      // An exponential magnifies its argument's rounding, and underflows near float32's limit.
      const double error = (16 + 2 * std::min(std::abs(gate), 100.0)) * epsilon_of(DType::kFloat32);
      rig.expect_near(got, row, i, {value, std::abs(value) * error + 1e-30});
    }
    rig.expect_nan(got, rows, i);
  }
}

TEST_P(OpsTest, SwigluMatchesTheReference) {
  for (const int width : {8, 200, 2568}) {
    run_case(concat("width ", width), [&](Rig& rig) { check_swiglu(rig, 9, width); });
  }
  run_large_case("width 14336", [](Rig& rig) { check_swiglu(rig, 33, 14336); });
}

}  // namespace
}  // namespace outrider
