#include <numbers>

#include "tests/engine/ops/rig.h"

namespace outrider {
namespace {

double silu(double gate, double up) { return gate / (1 + std::exp(-gate)) * up; }

double tanh_gelu(double gate, double up) {
  const double inner = std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * std::pow(gate, 3));
  return gate / 2 * (1 + std::tanh(inner)) * up;
}

// That of gpt-oss.
double clamped_silu(double gate, double up) {
  return silu(1.702 * std::min(gate, 7.0), std::clamp(up, -7.0, 7.0) + 1) / 1.702;
}

struct GluCase {
  const char* name;
  Gating gating;
  double (*reference)(double, double);
  double floor;  // of the error
};

constexpr GluCase kGluCases[] = {{"SwiGLU", {}, silu, 1e-30},
                                 {"GeGLU", kGeglu, tanh_gelu, 1e-8},
                                 {"clamped", {1.702F, 0, 7, 1}, clamped_silu, 1e-8}};

void check_glu(Rig& rig, const GluCase& test, int rows, int width) {
  Table gate_up = rig.random(rows + 1, 2 * width, 12);
  constexpr float kExtremeGates[] = {0, 1e-4F, 30, -30, 88, -88, 5000, -5000};
  std::copy(std::begin(kExtremeGates), std::end(kExtremeGates), gate_up[0].begin());
  gate_up.set_row(rows, Table(1, 2 * width, NAN)[0]);
  rig.round(gate_up);
  const Matrix out = rig.blank(rows + 1, width);
  rig.ops().glu({rig.upload(gate_up), out, test.gating});

  const Table got = rig.read(out);
  for (int i = 0; i < width; ++i) {
    for (int row = 0; row < rows; ++row) {
      const double gate = gate_up[row][i];
      const double value = test.reference(gate, gate_up[row][width + i]);
      // An exponential magnifies its argument's rounding, and underflows near float32's limit.
      const double logit = gate * (test.gating.slope + test.gating.cubic * gate * gate);
      const double error =
          (16 + 2 * std::min(std::abs(logit), 100.0)) * epsilon_of(DType::kFloat32);
      rig.expect_near(got, row, i, {value, std::abs(value) * error + test.floor});
    }
    rig.expect_nan(got, rows, i);
  }
}

TEST_P(OpsTest, GluMatchesTheReference) {
  for (const GluCase& test : kGluCases) {
    for (const int width : {8, 200, 2568}) {
      run_case(concat(test.name, " ", width), [&](Rig& rig) { check_glu(rig, test, 9, width); });
    }
  }
  run_large_case("width 14336", [](Rig& rig) { check_glu(rig, kGluCases[0], 33, 14336); });
}

}  // namespace
}  // namespace outrider
