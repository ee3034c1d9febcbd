#pragma once

#include <cmath>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/error.h"
#include "engine/ops/ops.h"
#include "tests/support/backends.h"

namespace outrider {

// A matrix on the host.
struct Table {
  Table(int row_count, int col_count, float value = 0)
      : rows(row_count), cols(col_count), values(static_cast<size_t>(rows) * cols, value) {}

  std::span<float> operator[](int row) { return {&values[int64_t{row} * cols], size_t(cols)}; }
  std::span<const float> operator[](int row) const {
    return {&values[int64_t{row} * cols], size_t(cols)};
  }
  void set_row(int row, std::span<const float> source);

  int rows;
  int cols;
  std::vector<float> values;
};

// What a float64 reference gives, and how far float32 arithmetic may be from it before rounding.
struct Expected {
  double value = 0;
  double slack = 0;
};

// The error to allow a float32 sum, as a fraction of the sum of its terms' magnitudes.
inline double float_error(int terms) {
  return (8 + std::sqrt(terms)) * epsilon_of(DType::kFloat32);
}

Expected reference_dot(std::span<const float> a, std::span<const float> b);

// One case on one back end and dtype: its seeded data, its device memory, and its comparisons.
// Every buffer lies between guard bands of NaN, and starts blank: full of another NaN.
class Rig {
 public:
  Rig(Device& device, Ops& ops, DType dtype) : device_(device), ops_(ops), dtype_(dtype) {}

  Device& device() const { return device_; }
  Ops& ops() const { return ops_; }
  DType dtype() const { return dtype_; }

  int random_below(int limit);
  // Uniform in (-scale, scale), and exact in the dtype.
  Table random(int rows, int cols, float scale = 1);
  void round(Table& table) const;

  // Matrices have the rig's dtype unless another is given.
  void* allocate(size_t bytes);
  Matrix blank(int rows, int cols, std::optional<DType> dtype = {});
  Matrix upload(const Table& table, std::optional<DType> dtype = {});
  int32_t* upload(const std::vector<int32_t>& values);
  void clear(const Matrix& matrix);
  void write(const Matrix& matrix, const Table& table);
  Table read(const Matrix& matrix);

  // Names what the next comparisons are about, for their failures.
  void now_checking(std::string stage) { stage_ = std::move(stage); }

  // Allows one rounding to the dtype on top of the slack. NaN never passes.
  void expect_near(const Table& got, int row, int col, Expected expected,
                   std::optional<DType> dtype = {});
  // The same bits, and no NaN. A row counts as one check, described at its first difference.
  void expect_same(const Table& got, int row, std::span<const float> expected);
  void expect_finite(const Table& got, int row);
  void expect_nan(const Table& got, int row, int col);
  void expect_blank(const Table& got, int row);

  // Checks the guard bands, and describes the first few failures. Empty if there were none.
  std::string verdict();

 private:
  struct Allocation {
    Memory memory;
    size_t bytes = 0;  // between the guard bands
  };

  // Counts a comparison, and says whether it is a failure that should be described.
  bool worth_describing(bool passed);
  void describe(int row, int col, float got, const std::string& expected);

  Device& device_;
  Ops& ops_;
  DType dtype_;
  uint64_t draws_ = 0;
  std::vector<Allocation> allocations_;
  std::string stage_;
  std::string described_;
  int64_t comparisons_ = 0;
  int64_t failures_ = 0;
};

class OpsTest : public BackendTest {
 protected:
  using Case = std::function<void(Rig&)>;

  bool on_cpu() const { return GetParam() == DeviceKind::kCpu; }

  // Runs a case in every dtype of the back end, and on the CPU in every instruction set.
  void run_case(const std::string& name, const Case& body);
  // The same on CUDA, but on the CPU only in bfloat16 and the fastest instructions.
  void run_large_case(const std::string& name, const Case& body);

 private:
  Ops& ops();
  void run(const std::string& name, Ops& ops, DType dtype, const Case& body);

  std::unique_ptr<Ops> ops_;
  int failed_cases_ = 0;
};

}  // namespace outrider
