#include <algorithm>
#include <array>

#include "core/fp8.h"
#include "tests/engine/ops/attention_problem.h"
#include "tests/engine/ops/delta_net_problem.h"
#include "tests/engine/ops/test_weight.h"

namespace outrider {
namespace {

TEST(Fp8Test, RoundsToTheNearestCodeAndTiesToEven) {
  EXPECT_EQ(widen_fp8(0x01), 0x1p-9F);
  EXPECT_EQ(widen_fp8(0x38), 1);
  EXPECT_EQ(widen_fp8(0xFE), -448);
  EXPECT_TRUE(std::isnan(widen_fp8(0x7F)) && std::isnan(widen_fp8(narrow_to_fp8(NAN))));
  EXPECT_EQ(narrow_to_fp8(-INFINITY), 0xFE);
  for (int code = 0; code < 0x7E; ++code) {
    const float middle = (widen_fp8(code) + widen_fp8(code + 1)) / 2;
    EXPECT_EQ(narrow_to_fp8(-widen_fp8(code)), code | 0x80);
    EXPECT_EQ(narrow_to_fp8(std::nextafter(middle, 0.0F)), code);
    EXPECT_EQ(narrow_to_fp8(middle), code + code % 2);
    EXPECT_EQ(narrow_to_fp8(std::nextafter(middle, 1e9F)), code + 1);
  }
}

TEST_P(OpsTest, EveryFp8CodeIsWidenedExactly) {
  run_case("codes", [](Rig& rig) {
    constexpr int kCols = 16;
    TestWeight test(rig, 256, kCols, kRowScales);
    std::vector<uint8_t> codes(test.values.values.size());
    for (int code = 0; code < 256; ++code) codes[code * kCols + code % kCols] = code;
    rig.device().upload(test.weight.data, codes.data(), codes.size());
    rig.write({test.weight.scales, DType::kFloat32, 256, 1}, Table(256, 1, 0.5F));
    rig.device().synchronize();
    const Matrix out = rig.blank(1, 256, DType::kFloat32);
    rig.ops().prepare_linear(test.weight, out.dtype, 1);
    rig.ops().linear({rig.upload(Table(1, kCols, 2)), test.weight, out});
    const Table got = rig.read(out);
    for (int code = 0; code < 256; ++code) {
      std::isnan(widen_fp8(code))
          ? rig.expect_nan(got, 0, code)
          : rig.expect_near(got, 0, code, {widen_fp8(code), 1e-4}, out.dtype);
    }
  });
}

TEST_P(OpsTest, QuantizingAWeightScalesEachRowByItsLargestValue) {
  run_case("8 x 328", [](Rig& rig) {
    Table dense = rig.random(8, 328);
    std::ranges::fill(dense[2], 0);
    dense[3][327] = -96;
    const Weight fp8 = TestWeight(rig, dense.rows, dense.cols, kRowScales).weight;
    quantize_weight(rig.device(), rig.upload(dense), fp8);
    const Table scales = rig.read({fp8.scales, DType::kFloat32, dense.rows, 1});
    Table codes(dense.rows, dense.cols);
    std::vector<uint8_t> bytes(codes.values.size());
    rig.device().download(bytes.data(), fp8.data, bytes.size());
    std::ranges::transform(bytes, codes.values.begin(), widen_fp8);
    for (int row = 0; row < dense.rows; ++row) {
      float top = 0;
      for (const float value : dense[row]) top = std::max(top, std::abs(value));
      rig.expect_near(scales, row, 0, {top / kFp8Max, 1e-30}, DType::kFloat32);
      for (float& value : dense[row]) value = widen_fp8(narrow_to_fp8(value / scales[row][0]));
      rig.expect_same(codes, row, dense[row]);
    }
  });
}

// `make` fills a GEMM's input. The GEMM must be the same whether or not it is asked for FP8.
void check_fused_quantization(Rig& rig, int rows, int cols,
                              const std::function<void(const Activations&)>& make) {
  const Weight weight = TestWeight(rig, 64, cols, kRowScales).weight;
  rig.ops().prepare_linear(weight, DType::kFloat32, rows);
  const auto product = [&](const Fp8Rows& fp8) {
    const Activations in{rig.blank(rig.ops().padded_rows(rows), cols).top(rows), fp8};
    const Matrix out = rig.blank(rows, weight.rows, DType::kFloat32);
    make(in);
    rig.ops().linear({in.values, weight, out, in.fp8});
    return rig.read(out);
  };
  const Table apart = product({});
  const Table fused = product(blank_fp8_input(rig, weight, rows));
  for (int row = 0; row < rows; ++row) rig.expect_same(fused, row, apart[row]);
}

class FusedQuantization : public OpsTest {};

TEST_P(FusedQuantization, InTheNorm) {
  for (const int cols : {16, 80, 960, 4096, 5136}) {
    run_case(concat(cols), [&](Rig& rig) {
      const Matrix branch = rig.upload(rig.random(5, cols));
      const Matrix weight = rig.upload(rig.random(1, cols));
      check_fused_quantization(rig, branch.rows, cols, [&](const Activations& out) {
        rig.ops().add_norm({.branch = branch,
                            .weight = weight,
                            .epsilon = 1e-6F,
                            .out = out.values,
                            .out_fp8 = out.fp8});
      });
    });
  }
}

TEST_P(FusedQuantization, InSwiglu) {
  for (const auto& [shape, blocks] :
       {std::pair<std::array<int, 2>, Fp8Blocks>{{3, 144}, kRowScales},
        {{3, 14336}, kRowScales},
        {{13, 512}, {{128, 128}}},
        {{9, 36864}, kRowScales},
        {{700, 4096}, {{128, 128}}},
        {{40, 256}, {}}}) {
    const int rows = shape[0];
    const int width = shape[1];
    const Fp8Blocks format = blocks;
    run_case(concat(rows, " x ", width), [&](Rig& rig) {
      const Weight weight = TestWeight(rig, 2 * width, 144, format).weight;
      const Matrix in = rig.upload(rig.random(rig.ops().padded_rows(rows), weight.cols)).top(rows);
      const Matrix gate_up = rig.blank(rig.ops().padded_rows(rows), weight.rows).top(rows);
      rig.ops().prepare_linear(weight, rig.dtype(), rows);
      check_fused_quantization(rig, rows, width, [&](const Activations& out) {
        rig.ops().gated_linear({in, weight, gate_up}, out);
      });
    });
  }
}

TEST_P(FusedQuantization, InAttention) {
  const auto check = [](Rig& rig, const Heads& heads, int rows, int length) {
    AttentionProblem problem(rig, heads, {length}, rows);
    problem.load({{0, length - rows, rows}});
    const Table queries = rig.random(rows, heads.query_cols());
    check_fused_quantization(rig, rows, queries.cols,
                             [&](const Activations& out) { problem.attend(queries, out); });
  };
  for (const int head_dim : {64, 128, 256, 512}) {
    const bool has_gates = head_dim == 256;
    run_case(concat("3 rows of ", head_dim), [&](Rig& rig) {
      check(rig, {2, 2, head_dim, has_gates}, 3, 900);
    });
    // A GPU splits the keys of the first, and not of the second.
    for (const int group : {1, 8}) {
      const Heads heads{4, group, head_dim, has_gates};
      run_large_case(heads.name(), [&](Rig& rig) { check(rig, heads, 301, 400); });
    }
  }
}

TEST_P(FusedQuantization, InDeltaNet) {
  for (const int rows : {3, 90}) {
    run_case(concat(rows, " rows"), [&](Rig& rig) {
      const DeltaHeads heads{1, 3, 128, 128};
      DeltaNetProblem problem(rig, heads, rows);
      check_fused_quantization(rig, rows, heads.value_cols(), [&](const Activations& out) {
        problem.states().admit(0, 0, kNoState, 0);
        problem.run({.chunks = {{0, {0, rows}}}, .out_fp8 = out.fp8, .out = out.values});
      });
    });
  }
}

INSTANTIATE_TEST_SUITE_P(, FusedQuantization, testing::Values(DeviceKind::kCuda),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace outrider
