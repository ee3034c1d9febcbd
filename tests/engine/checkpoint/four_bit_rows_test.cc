// test_four_bit.py compares the readers with the formats' own packages. This is about what those
// rarely write: extreme scales, and the kernels of other processors.

#include "engine/checkpoint/formats/four_bit_rows.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "core/error.h"
#include "engine/ops/cpu/weight_panels.h"

namespace outrider {
namespace {

constexpr int kRows = FourBitTile::kRows;

Weight four_bit_form(WeightFormat format, int cols, int group_cols, DType group_dtype) {
  Weight weight = Matrix{nullptr, DType::kFloat32, kRows, cols};
  weight.format = format;
  weight.block_cols = group_cols;
  weight.group_dtype = group_dtype;
  return weight;
}

std::vector<float> plain_values(FourBitRows& rows) {
  std::vector<float> values(size_t{kRows} * rows.cols());
  for (int row = 0; row < kRows; ++row) {
    rows.widen(row, std::span(values).subspan(row * rows.cols(), rows.cols()));
  }
  return values;
}

void expect_packed_values(FourBitRows rows, Weight weight, const std::vector<float>& expected) {
  std::vector<std::byte> tiles(weight.data_bytes(), std::byte{0xFF});
  rows.pack(weight, tiles.data());
  weight.data = tiles.data();
  weight.scales = &rows.factor(0);
  for (const Kernels* kernels : supported_kernels()) {
    WeightPanels panels(*kernels, weight);
    const auto* values = static_cast<const float*>(panels.rows(0, kRows).data);
    EXPECT_EQ(std::vector(values, values + expected.size()), expected) << kernels->name();
  }
}

// Each row's scales lie up to 2^28 apart, somewhere in a range of 2^160.
FourBitRows random_rows(const Weight& weight, std::mt19937& dice) {
  const bool is_integer = weight.tile().is_integer;
  FourBitRows rows(is_integer, kRows, weight.cols, weight.block_cols);
  for (int row = 0; row < kRows; ++row) {
    for (int word = 0; word < weight.cols / kCodesPerWord; ++word) rows.codes(row)[word] = dice();
    const int lowest = is_integer ? -20 : static_cast<int>(dice() % 160) - 90;
    for (int group = 0; group < ceil_div(weight.cols, weight.block_cols); ++group) {
      const int mantissa = static_cast<int>(dice() % 31) - 15;
      rows.scales(row)[group] = std::ldexp(mantissa, lowest + static_cast<int>(dice() % 26));
      if (is_integer) rows.zeros(row)[group] = dice() % 16;
    }
    if (!is_integer) rows.factor(row) = 0.3F + row;
  }
  return rows;
}

TEST(FourBitRowsTest, PackingChangesNoValue) {
  std::mt19937 dice(0);
  for (const int cols : {16, 80, 128, 464}) {
    for (const Weight& weight : {four_bit_form(WeightFormat::kInt4, cols, 32, DType::kFloat16),
                                 four_bit_form(WeightFormat::kInt4, cols, 64, DType::kBFloat16),
                                 four_bit_form(WeightFormat::kInt4, cols, 128, DType::kFloat16),
                                 four_bit_form(WeightFormat::kFp4, cols, 16, DType::kFloat16),
                                 four_bit_form(WeightFormat::kFp4, cols, 32, DType::kFloat16)}) {
      SCOPED_TRACE(concat(cols, " columns in groups of ", weight.block_cols));
      FourBitRows rows = random_rows(weight, dice);
      expect_packed_values(rows, weight, plain_values(rows));
    }
  }
}

TEST(FourBitRowsTest, OnlyAGroupFarBelowItsRowsLargestBecomesZeros) {
  const Weight weight = four_bit_form(WeightFormat::kFp4, 128, 32, DType::kFloat16);
  FourBitRows rows(false, kRows, weight.cols, weight.block_cols);
  std::fill_n(rows.codes(0), 12, 0x76543210);
  std::fill_n(rows.codes(0) + 12, 4, 8 * kEachNibble);  // negative zeros, whose scale is no matter
  std::ranges::copy(std::vector{1.0F, 0x1p-29F, 0x1p-30F, 0x1p100F}, rows.scales(0));
  std::vector<float> expected = plain_values(rows);
  std::fill_n(&expected[64], 32, 0);
  expect_packed_values(rows, weight, expected);
}

}  // namespace
}  // namespace outrider
