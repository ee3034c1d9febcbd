#include "tests/engine/ops/rig.h"

#include <algorithm>
#include <bit>
#include <iomanip>

#include "core/hash.h"
#include "engine/ops/cpu/ops.h"

namespace outrider {
namespace {

constexpr size_t kGuardBytes = 4096;  // a multiple of the devices' alignment
constexpr uint16_t kGuardBits = 0xFFFE;
constexpr uint8_t kBlankByte = 0xFF;
constexpr int kDescribedFailures = 3;
constexpr int kMaxFailedCases = 4;  // after which a test stops, to keep its output short

using GuardBand = std::vector<uint16_t>;

GuardBand guard_band() { return GuardBand(kGuardBytes / sizeof(uint16_t), kGuardBits); }

std::string digits(double value) { return concat(std::setprecision(9), value); }

}  // namespace

void Table::set_row(int row, std::span<const float> source) {
  ensure(row < rows && std::ssize(source) == cols, "a row does not fit its table");
  std::copy(source.begin(), source.end(), (*this)[row].begin());
}

Expected reference_dot(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  double magnitude = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    sum += double{a[i]} * b[i];
    magnitude += std::abs(double{a[i]} * b[i]);
  }
  return {sum, magnitude * float_error(static_cast<int>(a.size()))};
}

int Rig::random_below(int limit) { return static_cast<int>(mix_bits(++draws_) % limit); }

Table Rig::random(int rows, int cols, float scale) {
  Table table(rows, cols);
  for (float& value : table.values) value = scale * signed_unit(mix_bits(++draws_));
  round(table);
  return table;
}

void Rig::round(Table& table) const {
  std::vector<std::byte> bytes(table.values.size() * size_of(dtype_));
  from_float(table.values, bytes.data(), dtype_);
  to_float(bytes.data(), dtype_, table.values);
}

void* Rig::allocate(size_t bytes) {
  allocations_.push_back({device_.allocate(bytes + 2 * kGuardBytes), bytes});
  std::byte* data = static_cast<std::byte*>(allocations_.back().memory.get()) + kGuardBytes;
  const GuardBand band = guard_band();
  device_.upload(data - kGuardBytes, band.data(), kGuardBytes);
  device_.fill(data, kBlankByte, bytes);
  device_.upload(data + bytes, band.data(), kGuardBytes);
  return data;
}

Matrix Rig::blank(int rows, int cols, std::optional<DType> dtype) {
  Matrix matrix{nullptr, dtype.value_or(dtype_), rows, cols};
  matrix.data = allocate(matrix.bytes());
  return matrix;
}

Matrix Rig::upload(const Table& table, std::optional<DType> dtype) {
  const Matrix matrix = blank(table.rows, table.cols, dtype);
  write(matrix, table);
  device_.synchronize();  // an op may read its weights without waiting for the stream
  return matrix;
}

int32_t* Rig::upload(const std::vector<int32_t>& values) {
  void* data = allocate(values.size() * sizeof(int32_t));
  device_.upload(data, values.data(), values.size() * sizeof(int32_t));
  return static_cast<int32_t*>(data);
}

void Rig::clear(const Matrix& matrix) { device_.fill(matrix.data, kBlankByte, matrix.bytes()); }

void Rig::write(const Matrix& matrix, const Table& table) {
  ensure(table.rows <= matrix.rows && table.cols == matrix.cols, "a table does not fit its matrix");
  std::vector<std::byte> bytes(matrix.top(table.rows).bytes());
  from_float(table.values, bytes.data(), matrix.dtype);
  device_.upload(matrix.data, bytes.data(), bytes.size());
}

Table Rig::read(const Matrix& matrix) {
  std::vector<std::byte> bytes(matrix.bytes());
  device_.download(bytes.data(), matrix.data, bytes.size());
  Table table(matrix.rows, matrix.cols);
  to_float(bytes.data(), matrix.dtype, table.values);
  return table;
}

void Rig::expect_near(const Table& got, int row, int col, Expected expected,
                      std::optional<DType> dtype) {
  const DType type = dtype.value_or(dtype_);
  const double least_normal = type == DType::kFloat16 ? 0x1p-14 : 0x1p-126;
  const double magnitude = std::max(std::abs(expected.value) + expected.slack, least_normal);
  const double tolerance = expected.slack + magnitude * epsilon_of(type) / 2;
  if (worth_describing(std::abs(got[row][col] - expected.value) <= tolerance)) {
    describe(row, col, got[row][col], concat(digits(expected.value), " +- ", tolerance));
  }
}

void Rig::expect_same(const Table& got, int row, std::span<const float> expected) {
  ensure(std::ssize(expected) == got.cols, "rows of different widths");
  const auto same = [](float a, float b) { return a == b && std::signbit(a) == std::signbit(b); };
  const std::span<const float> values = got[row];
  const auto [value, wanted] = std::mismatch(values.begin(), values.end(), expected.begin(), same);
  if (worth_describing(value == values.end())) {
    describe(row, static_cast<int>(value - values.begin()), *value, "exactly " + digits(*wanted));
  }
}

void Rig::expect_finite(const Table& got, int row) {
  for (int col = 0; col < got.cols; ++col) {
    const float value = got[row][col];
    if (worth_describing(std::isfinite(value))) describe(row, col, value, "a number");
  }
}

void Rig::expect_nan(const Table& got, int row, int col) {
  if (worth_describing(std::isnan(got[row][col]))) describe(row, col, got[row][col], "NaN");
}

void Rig::expect_blank(const Table& got, int row) {
  for (int col = 0; col < got.cols; ++col) {
    const bool blank = std::bit_cast<uint32_t>(got[row][col]) >> 16 == 0xFFFF;
    if (worth_describing(blank)) describe(row, col, got[row][col], "no write");
  }
}

bool Rig::worth_describing(bool passed) {
  ++comparisons_;
  return !passed && ++failures_ <= kDescribedFailures;
}

void Rig::describe(int row, int col, float got, const std::string& expected) {
  described_ +=
      concat("\n  ", stage_, " [", row, ", ", col, "]: got ", digits(got), ", expected ", expected);
}

std::string Rig::verdict() {
  std::string text;
  if (comparisons_ == 0) text = "nothing was compared";
  if (failures_ > 0) text = concat(failures_, " of ", comparisons_, " checks failed", described_);
  const GuardBand intact = guard_band();
  GuardBand band = intact;
  for (size_t index = 0; index < allocations_.size(); ++index) {
    const auto& [memory, bytes] = allocations_[index];
    for (const size_t offset : {size_t{0}, kGuardBytes + bytes}) {
      device_.download(band.data(), static_cast<std::byte*>(memory.get()) + offset, kGuardBytes);
      if (band == intact) continue;
      text += concat("\n  a write ", offset == 0 ? "before" : "after", " buffer ", index, " of ",
                     bytes, " bytes");
    }
  }
  return text;
}

Ops& OpsTest::ops() {
  if (ops_ == nullptr) ops_ = make_ops(device());
  return *ops_;
}

void OpsTest::run_case(const std::string& name, const Case& body) {
  if (!on_cpu()) return run_large_case(name, body);
  for (const Kernels* kernels : supported_kernels()) {
    CpuOps cpu_ops(device(), *kernels);
    for (const DType dtype : {DType::kFloat32, DType::kBFloat16, DType::kFloat16}) {
      run(concat(name, ", ", kernels->name()), cpu_ops, dtype, body);
    }
  }
}

void OpsTest::run_large_case(const std::string& name, const Case& body) {
  run(name, ops(), DType::kBFloat16, body);
  if (!on_cpu()) run(name, ops(), DType::kFloat16, body);
}

void OpsTest::run(const std::string& name, Ops& ops, DType dtype, const Case& body) {
  if (failed_cases_ == kMaxFailedCases) return;
  std::string verdict;
  try {
    Rig rig(device(), ops, dtype);
    body(rig);
    verdict = rig.verdict();
  } catch (const Error& error) {
    verdict = error.what();
  }
  if (verdict.empty()) return;
  ADD_FAILURE() << name << ", " << name_of(dtype) << ": " << verdict
                << (++failed_cases_ == kMaxFailedCases ? "\n(the later cases are not run)" : "");
}

OUTRIDER_ON_BOTH_BACKENDS(OpsTest);

}  // namespace outrider
