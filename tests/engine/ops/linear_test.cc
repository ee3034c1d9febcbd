#include <algorithm>
#include <numeric>

#include "tests/engine/ops/test_weight.h"

namespace outrider {
namespace {

struct LinearCase {
  int outputs = 0;
  int inputs = 0;
  int max_rows = 0;
  std::vector<int> row_counts;
  Fp8Blocks blocks;
  FourBits four_bits;

  std::string name() const {
    return concat(outputs, " x ", inputs,
                  blocks ? concat(" in blocks of ", blocks->first, " x ", blocks->second) : "",
                  four_bits.name());
  }
};

// One weight, with buffers for the most rows that it will be given.
class Product {
 public:
  Product(Rig& rig, const Weight& weight, DType out_dtype, int max_rows)
      : rig_(rig),
        weight_(weight),
        in_(rig.blank(rig.ops().padded_rows(max_rows), weight.cols)),
        out_(rig.blank(in_.rows, weight.rows, out_dtype)) {
    rig.ops().prepare_linear(weight, out_dtype, max_rows);
  }

  // Multiplies rows of `pool`. The padding after them is denormal numbers and NaN.
  Table of_rows(const Table& pool, const std::vector<int>& picks) {
    const int rows = static_cast<int>(picks.size());
    const int padded = rig_.ops().padded_rows(rows);
    ensure(padded >= rows && padded <= in_.rows, "padded_rows(", rows, ") is ", padded);
    Table in(rows, pool.cols);
    for (int row = 0; row < rows; ++row) in.set_row(row, pool[picks[row]]);
    rig_.clear(in_);
    rig_.write(in_, in);
    if (rows < in_.rows) rig_.write(in_.slice(rows, 1), Table(1, pool.cols, denormal()));
    const Matrix watched = out_.top(std::min(padded + 2, out_.rows));
    rig_.clear(watched);

    rig_.ops().linear({.in = in_.top(rows), .weight = weight_, .out = out_.top(rows)});
    Table out = rig_.read(watched);
    for (int row = padded; row < out.rows; ++row) rig_.expect_blank(out, row);
    return out;
  }

 private:
  float denormal() const { return rig_.dtype() == DType::kFloat16 ? 1e-6F : 1e-39F; }

  Rig& rig_;
  Weight weight_;
  Matrix in_;
  Matrix out_;
};

// Checks every output of a small GEMM. In a large one it checks a sample that meets every row
// and every column.
void expect_product(Rig& rig, const Table& got, const Table& in, const TestWeight& test,
                    DType dtype) {
  const Table& weight = test.values;
  constexpr int64_t kReferenceTerms = 1 << 21;
  const auto check = [&](int row, int col) {
    rig.expect_near(got, row, col, test.dot(rig, in[row], col), dtype);
  };
  const bool small = std::ssize(weight.values) * in.rows <= kReferenceTerms;
  for (int row = 0; row < in.rows; ++row) {
    rig.expect_finite(got, row);
    for (int col = 0; small && col < weight.rows; ++col) check(row, col);
  }
  for (int i = 0; !small && i < std::max(in.rows, weight.rows); ++i) {
    check(i % in.rows, i % weight.rows);
  }
}

// The GEMM of all rows is compared with the reference, and every other batch with that GEMM.
// A float32 output shows a changed order of summation that rounding would mostly hide.
void check_linear(Rig& rig, const LinearCase& test) {
  const TestWeight weight(rig, test.outputs, test.inputs, test.blocks, test.four_bits);
  const Table pool = rig.random(test.max_rows, test.inputs);
  for (const DType out_dtype : {DType::kFloat32, rig.dtype()}) {
    Product product(rig, weight.weight, out_dtype, test.max_rows);
    std::vector<int> picks(test.max_rows);
    std::iota(picks.begin(), picks.end(), 0);
    rig.now_checking(concat(name_of(out_dtype), " out, reference"));
    const Table whole = product.of_rows(pool, picks);
    expect_product(rig, whole, pool, weight, out_dtype);

    const auto expect_invariant = [&](const char* arrangement) {
      rig.now_checking(concat(name_of(out_dtype), " out, ", picks.size(), arrangement));
      const Table got = product.of_rows(pool, picks);
      for (int row = 0; row < std::ssize(picks); ++row)
        rig.expect_same(got, row, whole[picks[row]]);
    };
    picks.assign(test.max_rows, 0);
    expect_invariant(" copies of a row");
    for (const int rows : test.row_counts) {
      picks.resize(rows);
      for (int& pick : picks) pick = rig.random_below(test.max_rows);
      expect_invariant(" rows");
    }
    if (rig.dtype() == DType::kFloat32) break;
  }
}

TEST_P(OpsTest, LinearIsAccurateAndRowInvariant) {
  std::vector<int> counts = {31, 32, 33, 63, 64, 65, 95, 96, 97, 110};
  for (int rows = 1; rows <= 18; ++rows) counts.push_back(rows);
  for (const LinearCase& test :
       {LinearCase{8, 8, 110, counts}, LinearCase{24, 40, 110, counts},
        LinearCase{136, 72, 110, counts}, LinearCase{40, 1048, 110, counts}}) {
    run_case(test.name(), [&](Rig& rig) { check_linear(rig, test); });
  }
}

TEST_P(OpsTest, LinearIsAccurateAndRowInvariantAtModelSizes) {
  const std::vector<int> few = {1, 5, 8, 9, 16, 17, 33};
  const std::vector<int> some = {1, 8, 16, 17, 33, 129, 300};
  std::vector<int> many = {1, 2, 5, 8, 9, 16, 17, 33, 65, 128, 129, 257};
  // On a GPU each bucket of rows may have an algorithm of its own.
  for (int rows = 96; !on_cpu() && rows < 600; rows += 32) many.push_back(rows - rows / 32 % 2);
  for (const LinearCase& test :
       {LinearCase{1600, 960, 600, many}, LinearCase{960, 2560, 300, some},
        on_cpu() ? LinearCase{4096, 4096, 40, few} : LinearCase{4096, 4096, 600, some},
        LinearCase{256, 14336, 70, few}, LinearCase{264, 2056, 300, some},
        LinearCase{24584, 128, 40, few}}) {
    run_large_case(test.name(), [&](Rig& rig) { check_linear(rig, test); });
  }
  if (on_cpu()) return;
  // A GPU cuts these into wider strips, and their sums are longer than its ring of stages. The last
  // has enough rows for Hopper's tiles.
  for (const LinearCase& test : {LinearCase{6152, 1672, 40, few}, LinearCase{17000, 904, 40, few},
                                 LinearCase{8424, 328, 1021, {1, 33, 300, 509}}}) {
    run_large_case(test.name(), [&](Rig& rig) { check_linear(rig, test); });
  }
}

// Hopper's FP8 tensor cores take the first four, and the others are widened there too.
TEST_P(OpsTest, Fp8LinearIsAccurateAndRowInvariant) {
  const std::vector<int> counts = {1, 2, 7, 8, 9, 17, 33, 64, 65, 128, 129};
  for (const LinearCase& test :
       {LinearCase{8, 16, 140, counts, kRowScales}, LinearCase{136, 1040, 140, counts, kRowScales},
        LinearCase{200, 400, 140, counts, {{128, 128}}},
        LinearCase{160, 256, 140, counts, {{32, 128}}}, LinearCase{24, 72, 140, counts, kRowScales},
        LinearCase{136, 200, 140, counts, {{128, 64}}},
        LinearCase{24, 256, 140, counts, {{1, 128}}}}) {
    run_case(test.name(), [&](Rig& rig) { check_linear(rig, test); });
  }
  if (on_cpu()) return;
  for (const LinearCase& test :
       {LinearCase{4096, 1024, 1100, {1, 5, 40, 100, 256, 520}, kRowScales},
        LinearCase{512, 14336, 300, {1, 40}, {{128, 128}}}}) {
    run_large_case(test.name(), [&](Rig& rig) { check_linear(rig, test); });
  }
}

// The rows end inside a tile, and have one, two and four chains.
TEST_P(OpsTest, FourBitLinearIsAccurateAndRowInvariant) {
  const std::vector<int> counts = {1, 7, 9, 17, 33, 65};
  for (const FourBits& kind : kFourBitKinds) {
    const LinearCase small{24, 160, 70, counts, {}, kind};
    run_case(small.name(), [&](Rig& rig) { check_linear(rig, small); });
    for (const LinearCase& test : {LinearCase{136, 1376, 140, counts, {}, kind},
                                   LinearCase{48, 8320, 40, {1, 17}, {}, kind}}) {
      run_large_case(test.name(), [&](Rig& rig) { check_linear(rig, test); });
    }
  }
}

// The bias is added to the output as it would be without one.
void check_bias(Rig& rig, const LinearCase& test, DType out_dtype) {
  const int room = rig.ops().padded_rows(test.max_rows);
  const Table bias = rig.random(1, test.outputs, 8);
  LinearArgs args{rig.upload(rig.random(room, test.inputs)).top(test.max_rows),
                  TestWeight(rig, test.outputs, test.inputs, test.blocks, test.four_bits).weight,
                  rig.blank(room, test.outputs, out_dtype).top(test.max_rows)};
  rig.ops().prepare_linear(args.weight, out_dtype, test.max_rows);
  rig.ops().linear(args);
  Table expected = rig.read(args.out);
  for (int i = 0; i < std::ssize(expected.values); ++i)
    expected.values[i] += bias[0][i % bias.cols];
  if (out_dtype == rig.dtype()) rig.round(expected);
  args.bias = rig.upload(bias);
  rig.ops().linear(args);
  const Table got = rig.read(args.out);
  for (int row = 0; row < got.rows; ++row) rig.expect_same(got, row, expected[row]);
}

TEST_P(OpsTest, LinearAddsItsBiasAfterRounding) {
  for (const LinearCase& test : {LinearCase{264, 1056, 3}, LinearCase{264, 64, 37, {}, kRowScales},
                                 LinearCase{264, 64, 37, {}, {}, kFourBitKinds[4]}}) {
    run_large_case(test.name(), [&](Rig& rig) {
      for (const DType out_dtype : {DType::kFloat32, rig.dtype()}) check_bias(rig, test, out_dtype);
    });
  }
}

// Every batch must give the bits of the two ops apart, applied to a few rows at a time.
void check_gated_linear(Rig& rig, const LinearCase& test, const Gating& gating = {}) {
  constexpr int kFewRows = 16;
  Ops& ops = rig.ops();
  const int padded = ops.padded_rows(test.max_rows) + ops.padded_rows(kFewRows);
  const Matrix in = rig.upload(rig.random(padded, test.inputs));
  const Weight weight =
      TestWeight(rig, test.outputs, test.inputs, test.blocks, test.four_bits).weight;
  const Matrix gate_up = rig.blank(padded, test.outputs);
  const Matrix out = rig.blank(padded, test.outputs / 2);
  ops.prepare_linear(weight, rig.dtype(), test.max_rows);
  for (int row = 0; row < test.max_rows; row += kFewRows) {
    ops.linear({in.slice(row, kFewRows), weight, gate_up.top(kFewRows)});
    ops.glu({gate_up.top(kFewRows), out.slice(row, kFewRows), gating});
  }
  const Table expected = rig.read(out);

  for (const int rows : test.row_counts) {
    rig.now_checking(concat(rows, " rows"));
    rig.clear(out);
    ops.gated_linear(
        {.in = in.top(rows), .weight = weight, .out = gate_up.top(rows), .gating = gating},
        {out.top(rows)});
    const Table got = rig.read(out);
    for (int row = 0; row < rows; ++row) rig.expect_same(got, row, expected[row]);
    rig.expect_blank(got, rows);
  }
}

// Another op makes the input each time, so a GEMM that started too soon would read the one before.
void check_linear_pair(Rig& rig, const LinearCase& test) {
  constexpr int kSmallOutputs = 24;
  Ops& ops = rig.ops();
  const int room = ops.padded_rows(test.max_rows);
  const Matrix in = rig.blank(room, test.inputs);
  const LinearArgs large{
      in, TestWeight(rig, test.outputs, test.inputs, test.blocks, test.four_bits).weight,
      rig.blank(room, test.outputs)};
  const LinearArgs small{in, TestWeight(rig, kSmallOutputs, test.inputs).weight,
                         rig.blank(room, kSmallOutputs)};
  for (const LinearArgs& each : {large, small}) ops.prepare_linear(each.weight, in.dtype, room);
  for (const int rows : test.row_counts) {
    rig.now_checking(concat(rows, " rows"));
    const auto top = [&](const LinearArgs& args) {
      return LinearArgs{in.top(rows), args.weight, args.out.top(rows)};
    };
    ops.copy_rows(rig.upload(rig.random(rows, test.inputs)), in.top(rows));
    ops.linear_pair(top(large), top(small));
    for (const LinearArgs& each : {top(large), top(small)}) {
      const Table paired = rig.read(each.out);
      ops.linear(each);
      const Table alone = rig.read(each.out);
      for (int row = 0; row < rows; ++row) rig.expect_same(paired, row, alone[row]);
    }
  }
}

TEST_P(OpsTest, LinearPairEqualsItsTwoGemms) {
  const std::vector<int> counts = {1, 9, 32, 40, 64, 70};
  for (const LinearCase& test :
       {LinearCase{512, 1024, 70, counts}, LinearCase{512, 1024, 70, counts, {{128, 128}}},
        LinearCase{512, 1024, 70, counts, {}, kFourBitKinds[0]}}) {
    run_large_case(test.name(), [&](Rig& rig) { check_linear_pair(rig, test); });
  }
}

// The larger shapes suit Hopper's tiles, and end inside a tile in every way.
TEST_P(OpsTest, GatedLinearEqualsItsTwoOps) {
  run_case("48 x 40", [](Rig& rig) { check_gated_linear(rig, {48, 40, 48, {1, 33, 48}}); });
  run_case("FP8", [](Rig& rig) {
    check_gated_linear(rig, {512, 144, 48, {1, 33, 48}, {{128, 128}}}, kGeglu);
  });
  run_case("four bits", [](Rig& rig) {
    check_gated_linear(rig, {160, 160, 80, {1, 33, 80}, {}, kFourBitKinds[0]}, {1.702F, 0, 7, 1});
  });
  if (on_cpu()) return;
  for (const LinearCase& test :
       {LinearCase{16848, 72, 256, {250}}, LinearCase{8400, 328, 1024, {300, 509, 1024}}}) {
    run_large_case(test.name(), [&](Rig& rig) { check_gated_linear(rig, test, kGeglu); });
  }
}

}  // namespace
}  // namespace outrider
