#include <algorithm>
#include <numeric>

#include "core/fp8.h"
#include "tests/engine/ops/sequences.h"

namespace outrider {
namespace {

struct RopeCase {
  Heads heads;
  bool bias = false;
  bool norm = false;
  int unturned = 0;  // elements of each head
  // The rest as in RopeArgs.
  bool pairs_halves = false;
  bool norms_values = false;
  bool values_are_keys = false;
  bool stores_nothing = false;

  int turned() const { return heads.dim - unturned; }
  int first_key() const { return heads.qkv_cols() / heads.dim - 2 * heads.kv; }
  int first_value() const { return first_key() + (values_are_keys ? 0 : heads.kv); }
  int qkv_cols() const {
    return (stores_nothing ? first_key() : first_value() + heads.kv) * heads.dim;
  }
  std::string name() const {
    return concat(heads.name(), bias ? ", bias" : "", norm ? ", norm" : "");
  }
};

// A batch's operands on the host, which a test may change before it calls check().
class RopeProblem {
 public:
  RopeProblem(Rig& rig, const RopeCase& test, const std::vector<Piece>& pieces)
      : rig_(rig),
        test_(test),
        batch_(rig, pieces),
        pages_(rig, test.heads, lengths_of(pieces)),
        qkv_(rig.random(batch_.rows(), test.qkv_cols(), 3)),
        bias_(rig.random(1, qkv_.cols, test.bias ? 1 : 0)),
        q_norm_(rig.random(1, test.heads.dim, 2)),
        k_norm_(rig.random(1, test.heads.dim, 2)),
        rotation_(rotation_table(pages_.layer().table.stride * kPageTokens, test.turned())) {}

  int value_col(int head) const { return (test_.first_value() + head) * test_.heads.dim; }
  Table& qkv() { return qkv_; }
  Table& bias() { return bias_; }

  void check() {
    rig_.round(qkv_);
    rig_.round(bias_);
    const Matrix queries = rig_.blank(batch_.rows(), test_.heads.query_cols());
    const DType norm_dtype = test_.heads.has_gates ? DType::kFloat32 : rig_.dtype();
    KvLayer kv = pages_.layer();
    if (test_.stores_nothing) kv.heads = 0;
    rig_.ops().rope({.batch = batch_.view(),
                     .qkv = rig_.upload(qkv_),
                     .bias = test_.bias ? rig_.upload(bias_) : Matrix{},
                     .q_norm = test_.norm ? rig_.upload(q_norm_, norm_dtype) : Matrix{},
                     .k_norm = test_.norm ? rig_.upload(k_norm_, norm_dtype) : Matrix{},
                     .epsilon = kEpsilon,
                     .rotation = rig_.upload(rotation_, DType::kFloat32),
                     .queries = queries,
                     .kv = kv,
                     .pairs_halves = test_.pairs_halves,
                     .norms_values = test_.norms_values,
                     .values_are_keys = test_.values_are_keys});
    if (queries.cols > 0) check_queries(rig_.read(queries));
    check_pages(pages_.keys(), pages_.values());
  }

 private:
  static constexpr float kEpsilon = 0.25F;  // large enough to show

  std::vector<double> biased(int row, int first_col) const {
    std::vector<double> head(test_.heads.dim);
    for (size_t i = 0; i < head.size(); ++i) {
      head[i] = double{qkv_[row][first_col + i]} + bias_[0][first_col + i];
    }
    return head;
  }

  std::vector<Expected> rotated(int row, int head_index, const Table& norm) const {
    const int dim = test_.heads.dim;
    std::vector<double> head = biased(row, head_index * dim);
    double squares = 0;
    for (const double value : head) squares += value * value;
    for (int i = 0; test_.norm && i < dim; ++i) {
      head[i] *= norm[0][i] / std::sqrt(squares / dim + kEpsilon);
    }
    const std::span<const float> rotation = rotation_[batch_.position(row)];
    std::vector<Expected> result(dim);
    for (int i = 0; i < dim; ++i) {
      const int pairs = test_.turned() / 2;
      const int half = test_.pairs_halves ? dim / 2 : pairs;
      const int j = i % half;
      const bool turns = i < 2 * half && j < pairs;
      const double own = head[i] * (turns ? rotation[j] : 1);
      const double other = turns ? (i == j ? -head[j + half] : head[j]) * rotation[pairs + j] : 0;
      result[i] = {own + other, (std::abs(own) + std::abs(other)) * float_error(dim)};
    }
    return result;
  }

  void check_queries(const Table& got) {
    rig_.now_checking("queries");
    for (int row = 0; row < batch_.rows(); ++row) {
      if (!batch_.live(row)) rig_.expect_blank(got, row);
      for (int head = 0; batch_.live(row) && head < test_.heads.queries(); ++head) {
        int col = head * test_.heads.dim;
        for (const Expected& expected : rotated(row, head, q_norm_)) {
          rig_.expect_near(got, row, col++, expected);
        }
      }
    }
  }

  // FP8 has three bits of mantissa, and steps of 2^-9 near zero.
  Expected as_stored(Expected exact) const {
    if (!test_.heads.is_fp8) return exact;
    if (std::abs(exact.value) >= kFp8Max) return {std::copysign(kFp8Max, exact.value)};
    const double step =
        std::exp2(std::ilogb(std::max(0x1p-6, std::abs(exact.value) + exact.slack)) - 3);
    return {exact.value, exact.slack + step / 2};
  }

  void check_stored(const Table& keys, const Table& values, int row, int head) {
    const int stored = pages_.row_of(batch_.slot(row), batch_.position(row), head);
    const std::vector<Expected> key = rotated(row, test_.first_key() + head, k_norm_);
    const std::vector<double> value = biased(row, value_col(head));
    const double limit = rig_.dtype() == DType::kFloat16 ? 65520 : INFINITY;
    const bool finite =
        std::all_of(value.begin(), value.end(), [&](double x) { return std::abs(x) < limit; });
    rig_.now_checking(concat("key of row ", row, ", head ", head));
    for (int i = 0; i < keys.cols; ++i) {
      finite ? rig_.expect_near(keys, stored, i, as_stored(key[i]))
             : rig_.expect_nan(keys, stored, i);
    }
    rig_.now_checking(concat("value of row ", row, ", head ", head));
    const double squares = std::inner_product(value.begin(), value.end(), value.begin(), 0.0);
    const double scale = test_.norms_values ? 1 / std::sqrt(squares / values.cols + kEpsilon) : 1;
    const double error = float_error(test_.norms_values ? values.cols : 1);
    for (int i = 0; i < values.cols; ++i) {
      const double expected = finite ? value[i] * scale : 0;
      rig_.expect_near(values, stored, i, as_stored({expected, std::abs(expected) * error}));
    }
  }

  void check_pages(const Table& keys, const Table& values) {
    std::vector<bool> written(keys.rows);
    for (int row = 0; row < batch_.rows() && !test_.stores_nothing; ++row) {
      for (int head = 0; batch_.live(row) && head < test_.heads.kv; ++head) {
        check_stored(keys, values, row, head);
        written[pages_.row_of(batch_.slot(row), batch_.position(row), head)] = true;
      }
    }
    rig_.now_checking("the rest of the pages");
    for (int row = 0; row < keys.rows; ++row) {
      if (written[row]) continue;
      for (const Table* pool : {&keys, &values}) {
        if (!test_.heads.is_fp8) rig_.expect_blank(*pool, row);
        for (int i = 0; test_.heads.is_fp8 && i < pool->cols; ++i) rig_.expect_nan(*pool, row, i);
      }
    }
  }

  Rig& rig_;
  RopeCase test_;
  TestBatch batch_;
  TestPages pages_;
  Table qkv_;
  Table bias_;
  Table q_norm_;
  Table k_norm_;
  Table rotation_;
};

TEST_P(OpsTest, RopeRotatesQueriesAndFillsPages) {
  const std::vector<Piece> pieces = {{2, 14, 5}, padding(2), {0, 0, 18}, {3, 129, 1},
                                     {2, 9, 5},  padding(0), padding(1)};
  std::vector<RopeCase> cases = {{{1, 1, 32}},
                                 {{5, 3, 64}},
                                 {{2, 7, 64}, true, false},
                                 {{2, 4, 128}, false, true},
                                 {{3, 8, 32}, true, true},
                                 {{2, 3, 256, true}, false, true, 192},
                                 {{1, 2, 64, true}, true, true, 48},
                                 {Heads{2, 3, 256, true}.in_fp8(), false, true, 192},
                                 {Heads{3, 2, 32}.in_fp8(), true},
                                 {{2, 0, 128}, true, true}};  // keys and values alone
  if (on_cpu()) cases.push_back({{2, 2, 24}, true, true});
  for (const RopeCase& test : cases) {
    run_case(test.name(), [&](Rig& rig) { RopeProblem(rig, test, pieces).check(); });
  }
}

TEST_P(OpsTest, RopeTakesGemmasHeads) {
  const RopeCase cases[] = {
      {.heads = {2, 2, 256}, .norm = true, .norms_values = true},
      {.heads = {2, 3, 512},
       .norm = true,
       .unturned = 384,
       .pairs_halves = true,
       .norms_values = true,
       .values_are_keys = true},
      {.heads = {1, 3, 64}, .norm = true, .unturned = 48, .pairs_halves = true},
      {.heads = {2, 2, 512}, .norm = true, .stores_nothing = true}};
  for (const RopeCase& test : cases) {
    run_case(test.name(), [&](Rig& rig) {
      RopeProblem(rig, test, {{2, 14, 5}, padding(2), {0, 129, 1}}).check();
    });
  }
}

TEST_P(OpsTest, RopeStoresAValueThatIsNotFiniteAsZerosWithANanKey) {
  for (const Heads heads : {Heads{3, 2, 32}, Heads{3, 2, 128}, Heads{3, 2, 64}.in_fp8()}) {
    const int dim = heads.dim;
    const RopeCase test{.heads = heads, .bias = true};
    run_case(test.name(), [&](Rig& rig) {
      RopeProblem problem(rig, test, {{0, 12, 8}});
      problem.qkv()[1][problem.value_col(0)] = NAN;
      problem.qkv()[3][problem.value_col(1) + dim - 1] = INFINITY;
      problem.qkv()[4][problem.value_col(2) + dim / 2] = -INFINITY;
      // Only the sum overflows, and only in float16. In FP8 it saturates otherwise.
      problem.qkv()[6][problem.value_col(1) + 9] = 60000;
      problem.bias()[0][problem.value_col(1) + 9] = 8000;
      problem.check();
    });
  }
}

}  // namespace
}  // namespace outrider
