#pragma once

#include <cmath>
#include <cstdint>

#include "engine/ops/cpu/kernels.h"
#include "engine/ops/cpu/vector_math.h"
#include "engine/ops/four_bit.h"

namespace outrider {

// The kernels, written once. Each kernels_*.cc file instantiates them under its own compiler
// flags, with an `Isa` that is private to it. So they must call no inline function that other
// files share, not even std::min: the linker could keep the copy that needs wider instructions.
template <class Isa>
class VectorKernels final : public Kernels {
 public:
  const char* name() const override { return Isa::kName; }

  void widen(const void* source, DType dtype, float* values, int count) const override {
    with_dtype(dtype, [=]<DType Type>() {
      Math::for_each_vector(count, [=](int i, int lanes) {
        Math::store(Math::template load<Type>(source, i, lanes), values, i, lanes);
      });
    });
  }

  void narrow(const float* values, void* destination, DType dtype, int count) const override {
    with_dtype(dtype, [=]<DType Type>() {
      Math::for_each_vector(count, [=](int i, int lanes) {
        Math::template store<Type>(Math::load(values, i, lanes), destination, i, lanes);
      });
    });
  }

  [[gnu::flatten]] void dequantize(const uint8_t* codes, float scale, float* values,
                                   int count) const override {
    Math::for_each_vector(count, [=](int i, int lanes) {
      Math::store(Math::load_fp8(codes + i, lanes) * scale, values, i, lanes);
    });
  }

  [[gnu::flatten]] void unpack(const UnpackArgs& given) const override {
    const UnpackArgs args = given;  // which the stores cannot alias
    const int group_shift = __builtin_ctz(args.group_cols);
    for (int first = 0; first < args.cols; first += kRunCols) {
      const uint8_t* run = args.codes + first / FourBitTile::kCols * int64_t{args.tile_bytes} +
                           first / kRunCols % 2 * (FourBitTile::kCodeBytes / 2);
      Words gathered[kRunWords / kLanes];
      if (args.is_fp4) {
        __builtin_memcpy(gathered, run, sizeof(gathered));
        for (Words& words : gathered) words = gather_fp4(words);
        run = reinterpret_cast<const uint8_t*>(gathered);
      }
#pragma GCC unroll 16
      for (int i = 0; i < kRunCols; i += kLanes) {
        if (first + i >= args.cols) break;
        const auto nibbles = Words(Math::load(kRun.nibbles, i));
        const Words codes = Isa::look_up(run, nibbles >> 3) >> ((nibbles & 7) << 2);
#pragma GCC unroll 2
        for (int row = 0; row < 2; ++row) {
          const int group = row * args.groups + ((first + i) >> group_shift);
          const auto values = Floats(Isa::look_up(args.code_values, codes >> 4 * row));
          Math::store((values - args.zeros[group]) * args.scales[group], args.out,
                      row * args.cols + first + i);
        }
      }
    }
  }

  // A tile's weights come from memory once, and from the nearest cache for its later rows.
  void dot(const DotArgs& args) const override {
    with_dtype(args.weight.dtype, [&]<DType Type>() {
      for (int output = 0; output < args.weight.rows; output += kTileOutputs) {
        for_each_tile(args.rows,
                      [&]<int Rows>(int row) { dot_tile<Type, Rows>(args, row, output); });
      }
    });
  }

  void mix(const MixArgs& args) const override {
    with_dtype(args.values.dtype, [&]<DType Type>() {
      for_each_tile(args.rows, [&]<int Rows>(int row) { mix_tile<Type, Rows>(args, row); });
    });
  }

  [[gnu::flatten]] float exponentiate(float* scores, int count, float scale) const override {
    const int whole = count - count % kLanes;
    Floats tail = Math::splat(-INFINITY);  // the lanes past the end get no share
    for (int i = whole; i < count; ++i) tail[i - whole] = scores[i];

    Floats tops = tail;
    for (int i = 0; i < whole; i += kLanes) {
      const Floats next = Math::load(scores, i);
      tops = next > tops ? next : tops;
    }
    float top = -INFINITY;
    for (int lane = 0; lane < kLanes; ++lane) top = tops[lane] > top ? tops[lane] : top;

    Floats total{};
    Math::for_each_vector(count, [&](int i, int lanes) {
      const Floats shares = Math::exp(((i < whole ? Math::load(scores, i) : tail) - top) * scale);
      Math::store(shares, scores, i, lanes);
      total += shares;
    });
    return Isa::sum_each(total, total, total, total)[0];
  }

  [[gnu::flatten]] void gate(float* gates, const float* ups, int count,
                             Gating gating) const override {
    const Floats limit = Math::splat(gating.limit);
    Math::for_each_vector(count, [=](int i, int lanes) {
      Floats gate = Math::load(gates, i, lanes);
      Floats up = Math::load(ups, i, lanes);
      gate = gate > limit ? limit : gate;
      up = up > limit ? limit : up;
      up = up < -limit ? -limit : up;
      const Floats logit = gate * (gating.cubic * gate * gate + gating.slope);
      Math::store(Math::weighted(gate, logit) * (up + gating.up_offset), gates, i, lanes);
    });
  }

 private:
  using Math = VectorMath<Isa>;
  using Floats = typename Isa::Floats;
  using Words = typename Isa::Words;

  static constexpr int kLanes = Math::kLanes;
  static constexpr int kTileOutputs = 4;

  // A run holds this many columns of two rows. The odd row has the next nibbles.
  static constexpr int kRunWords = 16;
  static constexpr int kRunCols = 64;
  struct RunLayout {
    uint32_t nibbles[kRunCols];
  };
  static constexpr RunLayout kRun = [] {
    RunLayout run{};
    for (int col = 0; col < kRunCols; ++col) run.nibbles[col] = FourBitTile::code_nibble(0, col);
    return run;
  }();

  template <DType Type>
  static constexpr int64_t kElementBytes = size_of(Type);

  template <class Body>
  [[gnu::flatten]] static void with_dtype(DType dtype, const Body& body) {
    switch (dtype) {
      case DType::kFloat32: return body.template operator()<DType::kFloat32>();
      case DType::kBFloat16: return body.template operator()<DType::kBFloat16>();
      case DType::kFloat16: return body.template operator()<DType::kFloat16>();
    }
  }

  // Covers [row, rows) with calls of body<Rows>(first row), in the tallest tiles that fit.
  template <int Rows = Isa::kTileRows, class Body>
  static void for_each_tile(int rows, const Body& body, int row = 0) {
    for (; row + Rows <= rows; row += Rows) body.template operator()<Rows>(row);
    if constexpr (Rows > 1) for_each_tile<Rows - 1>(rows, body, row);
  }

  // Every output has one vector of sums to itself, so the tile's height changes no bits.
  template <DType Type, int Rows>
  static void dot_tile(const DotArgs& args, int row, int output) {
    const int64_t cols = args.weight.cols;
    const int64_t row_bytes = cols * kElementBytes<Type>;
    const float* in = args.in + row * cols;
    const char* weight = static_cast<const char*>(args.weight.data) + output * row_bytes;
    const char* ahead = output + kTileOutputs < args.weight.rows
                            ? weight + kTileOutputs * row_bytes
                            : static_cast<const char*>(args.next);

    Floats sums[Rows][kTileOutputs] = {};
    Math::for_each_vector(cols, [&](int i, int lanes) {
      Floats inputs[Rows];
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) inputs[r] = Math::load(in + r * cols, i, lanes);
#pragma GCC unroll 8
      for (int o = 0; o < kTileOutputs; ++o) {
        __builtin_prefetch(ahead + o * row_bytes + i * kElementBytes<Type>, 0, 2);
        const Floats weights = Math::template load<Type>(weight + o * row_bytes, i, lanes);
#pragma GCC unroll 8
        for (int r = 0; r < Rows; ++r) sums[r][o] = Isa::fma(inputs[r], weights, sums[r][o]);
      }
    });
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const auto totals = Isa::sum_each(sums[r][0], sums[r][1], sums[r][2], sums[r][3]);
      std::memcpy(args.out + int64_t{row + r} * args.out_stride + output, &totals, sizeof totals);
    }
  }

  template <DType Type, int Rows>
  static void mix_tile(const MixArgs& args, int row) {
    const int64_t cols = args.values.cols;
    const int64_t stride = args.shares_stride;
    const float* shares = args.shares + row * stride;
    float* out = args.out + row * cols;

    Math::for_each_vector(cols, [&](int c, int lanes) {
      Floats sums[Rows];
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) sums[r] = Math::load(out + r * cols, c, lanes);
      for (int k = 0; k < args.values.rows; ++k) {
        const int64_t index = k * cols + c;
        __builtin_prefetch(static_cast<const char*>(args.next) + index * kElementBytes<Type>, 0, 2);
        const Floats values = Math::template load<Type>(args.values.data, index, lanes);
#pragma GCC unroll 8
        for (int r = 0; r < Rows; ++r) {
          sums[r] = Isa::fma(Math::splat(shares[r * stride + k]), values, sums[r]);
        }
      }
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) Math::store(sums[r], out + r * cols, c, lanes);
    });
  }
};

}  // namespace outrider
