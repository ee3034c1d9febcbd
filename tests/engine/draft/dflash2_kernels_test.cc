// DFlash 2's two kernels against their formulas, at the 27B's sizes and at awkward ones.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "core/buffer.h"
#include "core/fp8.h"
#include "engine/draft/candidate_scores.h"
#include "engine/draft/heads/block_convolution.h"
#include "tests/support/backends.h"

namespace outrider {
namespace {

// Random values on the device, and the same on the host.
struct Operand {
  Operand(Device& device, DType dtype, int rows, int cols, std::mt19937& random)
      : buffer(device, dtype, rows, cols), values(view().size()) {
    std::normal_distribution<float> normal;
    std::ranges::generate(values, [&] { return normal(random); });
    std::vector<std::byte> bytes(view().bytes());
    from_float(values, bytes.data(), dtype);
    device.upload(view().data, bytes.data(), bytes.size());
    download(device);
  }

  void download(Device& device) {
    std::vector<std::byte> bytes(view().bytes());
    device.download(bytes.data(), view().data, bytes.size());
    to_float(bytes.data(), view().dtype, values);
  }
  const Matrix& view() const { return buffer.view(); }
  double at(int row, int column) const { return values[int64_t{row} * view().cols + column]; }

  MatrixBuffer buffer;
  std::vector<float> values;
};

class Dflash2Kernels : public BackendTest {
 protected:
  Operand operand(int rows, int cols, DType dtype = DType::kBFloat16) {
    return {device(), dtype, rows, cols, random_};
  }

  std::mt19937 random_{7};
};

TEST_P(Dflash2Kernels, ConvolutionsStayWithinTheirBlock) {
  struct Sizes {
    int hidden, group_size, taps, block_rows;
  };
  for (const Sizes& sizes : {Sizes{5120, 16, 2, 8}, {1160, 5, 3, 3}, {8, 8, 1, 2}}) {
    const auto [hidden, group_size, taps, block_rows] = sizes;
    const int rows = 3 * block_rows;
    const int groups = hidden / group_size;
    const Operand in = operand(rows, hidden);
    const Operand base = operand(taps, hidden);
    const Operand delta = operand(rows, 2 * taps * groups + 3);
    Operand out = operand(rows, hidden);
    const int stride = round_up(rows, kFp8ScaleUnit);
    const Buffer<uint8_t> codes(device(), out.values.size());
    const Buffer<float> scales(device(), size_t{1} * stride * ceil_div(hidden, kFp8Group));
    const bool in_fp8 = GetParam() == DeviceKind::kCuda;
    const Fp8Rows fp8 = in_fp8 ? Fp8Rows{codes.data(), scales.data(), stride} : Fp8Rows();
    convolve_blocks(device(), {in.view(),
                               base.view(),
                               delta.view(),
                               taps * groups,
                               group_size,
                               block_rows,
                               {out.view(), fp8}});
    out.download(device());
    const std::vector<uint8_t> stored_codes = codes.download();
    const std::vector<float> stored_scales = scales.download();
    for (int index = 0; index < rows * hidden; ++index) {
      const int row = index / hidden;
      const int c = index % hidden;
      double sum = 0;
      for (int t = 0; t < taps && t <= row % block_rows; ++t) {
        sum += (base.at(t, c) + delta.at(row, (taps + t) * groups + c / group_size)) *
               in.at(row - t, c);
      }
      ASSERT_NEAR(out.at(row, c), sum, std::abs(sum) / 256 + 1e-5) << hidden << ", " << index;
      if (!in_fp8) continue;
      const float scale = stored_scales[c / kFp8Group * stride + row];
      ASSERT_NEAR(widen_fp8(stored_codes[index]) * scale, sum, std::abs(sum) / 15 + 1e-3) << index;
    }
  }
}

TEST_P(Dflash2Kernels, ARowHoldsOnlyItsLatestCandidatesScores) {
  constexpr int kRows = 3;
  constexpr int kVocabulary = 150;
  constexpr Range kShard{32, 128};
  const Buffer<int32_t> slots(device(), {4, kNoSlot, 0});
  const std::vector<TokenId> previous = {149, 0, 40};
  const Buffer<TokenId> previous_buffer(device(), previous);
  for (const auto& [rank, top_k] : {std::pair{256, 16}, {8, 1}, {520, 37}}) {
    const Operand projected = operand(kRows, rank, DType::kFloat32);
    const Operand predecessors = operand(kVocabulary, rank);
    const Operand successors = operand(kShard.size(), rank);
    const std::vector<float> barred(size_t{kRows} * kShard.size(), -INFINITY);
    const Buffer<float> scores(device(), barred);
    const Buffer<int32_t> written(device(), size_t{kRows} * top_k);
    std::vector<TokenId> ids(kVocabulary + 1);
    std::iota(ids.begin(), ids.end(), kNoToken);
    for (int call = 0; call < 4; ++call) {
      std::vector<TokenLogit> candidates;
      std::vector<double> expected(barred.begin(), barred.end());
      for (int index = 0; index < kRows * top_k; ++index) {
        if (index % top_k == 0) std::ranges::shuffle(ids, random_);
        const int row = index / top_k;
        const TokenId id = ids[index % top_k];
        candidates.push_back({id, static_cast<float>(index % 9)});
        if (row == 1 || !kShard.contains(id)) continue;
        double& score = expected[row * kShard.size() + id - kShard.begin];
        score = 3 * std::tanh(index % 9 * 0.5 / 3);
        for (int r = 0; r < rank; ++r) {
          score += predecessors.at(previous[row], r) * projected.at(row, r) *
                   successors.at(id - kShard.begin, r);
        }
      }
      const Buffer<TokenLogit> listed(device(), candidates);
      score_candidates(device(), {.slot = slots.data(),
                                  .previous = previous_buffer.data(),
                                  .candidates = listed.data(),
                                  .top_k = top_k,
                                  .logit = {.scale = 0.5F, .soft_cap = 3},
                                  .projected = projected.view(),
                                  .predecessors = predecessors.view(),
                                  .successors = successors.view(),
                                  .shard = kShard,
                                  .scores = {scores.data(), DType::kFloat32, kRows, kShard.size()},
                                  .written = written.data()});
      const std::vector<float> actual = scores.download();
      for (size_t i = 0; i < actual.size(); ++i) {
        ASSERT_TRUE(actual[i] == expected[i] || std::abs(actual[i] - expected[i]) < 1e-3)
            << rank << ", " << i << ": " << actual[i] << " against " << expected[i];
      }
    }
  }
}

OUTRIDER_ON_BOTH_BACKENDS(Dflash2Kernels);

}  // namespace
}  // namespace outrider
