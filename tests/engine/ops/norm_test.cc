#include "tests/engine/ops/rig.h"

namespace outrider {
namespace {

struct NormCase {
  int hidden = 0;
  bool starts_stream = false;
  std::vector<int32_t> select;
  std::optional<DType> weight_dtype;
};

constexpr float kNormEpsilon = 1e-5F;
constexpr int kNormRows = 7;
constexpr int kSpoiltRow = 4;

// Row 0 is zero, row 1 so small that epsilon matters, and row 2's residual too large for float16.
std::pair<Table, Table> branch_and_residual(Rig& rig, const NormCase& test) {
  constexpr float kScales[kNormRows] = {0, 2e-3F, 1, 30, NAN, 1, 1};
  Table branch(kNormRows, test.hidden);
  Table residual(kNormRows, test.hidden, NAN);
  for (int row = 0; row < kNormRows; ++row) {
    branch.set_row(row, rig.random(1, test.hidden, kScales[row])[0]);
    if (test.starts_stream) continue;
    residual.set_row(row, rig.random(1, test.hidden, kScales[row])[0]);
    for (float& value : residual[row]) value *= row == 2 ? 1e6F : 1.2345F;
  }
  return {branch, residual};
}

void expect_normed(Rig& rig, const Table& got, int row, std::span<const float> sum,
                   const Table& weight) {
  double squares = 0;
  for (const double value : sum) squares += value * value;
  const double scale = 1 / std::sqrt(squares / got.cols + kNormEpsilon);
  for (int i = 0; i < got.cols; ++i) {
    const double value = sum[i] * scale * weight[0][i];
    rig.expect_near(got, row, i, {value, std::abs(value) * float_error(got.cols)});
  }
}

void check_add_norm(Rig& rig, const NormCase& test) {
  const bool selects = !test.select.empty();
  const auto [branch, residual] = branch_and_residual(rig, test);
  const Table weight = rig.random(1, test.hidden, 2);
  const AddNormArgs args{
      .branch = rig.upload(branch),
      .residual = rig.upload(residual, DType::kFloat32),
      .starts_stream = test.starts_stream,
      .weight = rig.upload(weight, test.weight_dtype),
      .epsilon = kNormEpsilon,
      .out = rig.blank(selects ? static_cast<int>(test.select.size()) : kNormRows, test.hidden),
      .select = selects ? rig.upload(test.select) : nullptr};
  rig.ops().add_norm(args);

  Table sum = branch;
  for (size_t i = 0; i < sum.values.size() && !test.starts_stream; ++i) {
    sum.values[i] += residual.values[i];
  }
  rig.now_checking("out");
  const Table out = rig.read(args.out);
  const Table zeros(1, test.hidden);
  for (int row = 0; row < out.rows; ++row) {
    const int source = selects ? test.select[row] : row;
    if (source == kSpoiltRow) continue;
    expect_normed(rig, out, row, source < 0 ? zeros[0] : sum[source], weight);
  }

  rig.now_checking("residual");
  const Table after = rig.read(args.residual);
  const Table& expected = selects ? residual : sum;
  for (int row = 0; row < kNormRows; ++row) {
    for (int i = 0; i < test.hidden; ++i) {
      if (std::isnan(expected[row][i])) {
        rig.expect_nan(after, row, i);
      } else {
        rig.expect_near(after, row, i, {expected[row][i]}, DType::kFloat32);
      }
    }
  }
}

TEST_P(OpsTest, AddNormUpdatesTheResidualAndNormsIt) {
  for (const int hidden : {8, 72, 960, 4096, 5128}) {
    for (const bool starts : {false, true}) {
      run_case(concat("hidden ", hidden, ", starts_stream ", starts),
               [&](Rig& rig) { check_add_norm(rig, {.hidden = hidden, .starts_stream = starts}); });
    }
  }
  for (const int hidden : {2048, 5120, 16384, 32768}) {
    run_large_case(concat("hidden ", hidden), [&](Rig& rig) {
      check_add_norm(rig, {.hidden = hidden});
      check_add_norm(rig, {.hidden = hidden, .weight_dtype = DType::kFloat32});
    });
  }
}

TEST_P(OpsTest, AddNormSelectsRowsAndLeavesTheResidual) {
  const std::vector<int32_t> fewer = {6, -1, 2};
  const std::vector<int32_t> more = {5, 5, -1, 0, 3, 1, 6, -7, 2, 5};
  for (const NormCase& test :
       {NormCase{72, false, fewer}, NormCase{960, true, more}, NormCase{5128, false, more}}) {
    run_case(concat("hidden ", test.hidden), [&](Rig& rig) { check_add_norm(rig, test); });
  }
}

void check_post_norm(Rig& rig, int hidden) {
  constexpr float kPostEpsilon = 0.5F;  // large enough to show
  constexpr float kSumScale = 0.3F;
  const Table branch = rig.random(kNormRows, hidden, 3);
  const Table residual = rig.random(kNormRows, hidden, 1);
  const Table post_weight = rig.random(1, hidden, 2);
  const Table weight = rig.random(1, hidden, 2);
  const AddNormArgs args{.branch = rig.upload(branch),
                         .residual = rig.upload(residual, DType::kFloat32),
                         .weight = rig.upload(weight),
                         .epsilon = kNormEpsilon,
                         .out = rig.blank(kNormRows, hidden),
                         .post_norm = {rig.upload(post_weight), kPostEpsilon, kSumScale}};
  rig.ops().add_norm(args);

  const Table sum = rig.read(args.residual);
  const Table out = rig.read(args.out);
  for (int row = 0; row < kNormRows; ++row) {
    rig.now_checking("residual");
    const double squares = reference_dot(branch[row], branch[row]).value;
    for (int i = 0; i < hidden; ++i) {
      const double addend =
          branch[row][i] / std::sqrt(squares / hidden + kPostEpsilon) * post_weight[0][i];
      const double slack = (std::abs(addend) + std::abs(residual[row][i])) * float_error(hidden);
      rig.expect_near(sum, row, i, {(residual[row][i] + addend) * kSumScale, slack},
                      DType::kFloat32);
    }
    rig.now_checking("out");
    expect_normed(rig, out, row, sum[row], weight);
  }
}

TEST_P(OpsTest, AddNormAppliesAPostNormAndScalesTheSum) {
  for (const int hidden : {72, 2816, 5376, 16392}) {
    run_case(concat("hidden ", hidden), [&](Rig& rig) { check_post_norm(rig, hidden); });
  }
}

struct NormOperands {
  bool residual = true;
  bool weight = true;
  bool peeks = false;
};

// The output goes between other columns, which hold ones.
void check_norm_operands(Rig& rig, int hidden, const NormOperands& given) {
  constexpr int kOutColumn = 3 * kColumnUnit;
  const Table branch = rig.random(kNormRows, hidden, 1);
  const Table residual = rig.random(kNormRows, hidden, given.residual ? 3 : 0);
  const Table weight = rig.random(1, hidden, 2);
  const AddNormArgs args{
      .branch = rig.upload(branch),
      .residual = given.residual ? rig.upload(residual, DType::kFloat32) : Matrix{},
      .peeks = given.peeks,
      .weight = given.weight ? rig.upload(weight) : Matrix{},
      .epsilon = kNormEpsilon,
      .out = rig.upload(Table(kNormRows, kOutColumn + hidden + kColumnUnit, 1)),
      .out_column = kOutColumn};
  rig.ops().add_norm(args);

  Table sum = branch;
  for (size_t i = 0; i < sum.values.size(); ++i) sum.values[i] += residual.values[i];
  const Table out = rig.read(args.out);
  Table written(kNormRows, hidden);
  for (int row = 0; row < kNormRows; ++row) {
    rig.now_checking("other columns");
    for (int col = 0; col < out.cols; ++col) {
      if (col < kOutColumn || col >= kOutColumn + hidden) rig.expect_near(out, row, col, {1});
    }
    rig.now_checking("out");
    written.set_row(row, out[row].subspan(kOutColumn, hidden));
    if (given.weight) expect_normed(rig, written, row, sum[row], weight);
    for (int i = 0; !given.weight && i < hidden; ++i)
      rig.expect_near(written, row, i, {sum[row][i]});
  }

  if (!given.residual) return;
  rig.now_checking("residual");
  const Table after = rig.read(args.residual);
  const Table& expected = given.peeks ? residual : sum;
  for (int row = 0; row < kNormRows; ++row) {
    for (int i = 0; i < hidden; ++i) {
      rig.expect_near(after, row, i, {expected[row][i]}, DType::kFloat32);
    }
  }
}

TEST_P(OpsTest, AddNormDoesWithoutItsOptionalOperands) {
  const std::pair<const char*, NormOperands> cases[] = {
      {"plain norm", {.residual = false}},
      {"copy", {.residual = false, .weight = false}},
      {"sum", {.weight = false}},
      {"peek at the sum", {.weight = false, .peeks = true}},
      {"peek at the norm", {.peeks = true}}};
  for (const auto& test : cases) {
    for (const int hidden : {72, 5128}) {
      run_case(concat(test.first, ", hidden ", hidden),
               [&](Rig& rig) { check_norm_operands(rig, hidden, test.second); });
    }
  }
}

}  // namespace
}  // namespace outrider
