#pragma once

#include <vector>

#include "core/matrix.h"
#include "engine/ops/gating.h"

namespace outrider {

// out[r][o] = the sum over i of in[r][i] * weight[o][i].
struct DotArgs {
  const float* in = nullptr;  // [rows, weight.cols]
  int rows = 0;
  Matrix weight;               // a multiple of 4 rows
  const void* next = nullptr;  // the weights that will be read after these, to prefetch
  float* out = nullptr;        // [rows, out_stride]
  int out_stride = 0;
};

// out[r][c] += the sum over k of shares[r][k] * values[k][c], taken in order of k.
struct MixArgs {
  const float* shares = nullptr;  // [rows, shares_stride]
  int rows = 0;
  int shares_stride = 0;
  Matrix values;
  const void* next = nullptr;  // the values that will be read after these, to prefetch
  float* out = nullptr;        // [rows, values.cols]
};

// Two neighbouring rows of a four-bit weight, from an even one on:
// out[r][c] = (code_values[code] - zeros[r][group of c]) * scales[r][group of c].
struct UnpackArgs {
  const uint8_t* codes = nullptr;  // the rows' first word, in their first tile
  int tile_bytes = 0;
  int cols = 0;                        // a multiple of 16
  int group_cols = 0;                  // a power of two from 16 on
  const float* code_values = nullptr;  // [16]
  const float* zeros = nullptr;        // [2, groups]
  const float* scales = nullptr;       // the same
  int groups = 0;
  float* out = nullptr;  // [2, cols]
  bool is_fp4 = false;
};

// The inner loops of the CPU ops, in one set of vector instructions. The order of every sum
// depends on its length alone, which is what makes the ops row-invariant.
class Kernels {
 public:
  virtual const char* name() const = 0;

  // to_float() and from_float(), in vectors.
  virtual void widen(const void* source, DType dtype, float* values, int count) const = 0;
  virtual void narrow(const float* values, void* destination, DType dtype, int count) const = 0;
  // values[i] = widen_fp8(codes[i]) * scale.
  virtual void dequantize(const uint8_t* codes, float scale, float* values, int count) const = 0;
  virtual void unpack(const UnpackArgs& args) const = 0;

  virtual void dot(const DotArgs& args) const = 0;
  virtual void mix(const MixArgs& args) const = 0;

  // Replaces each score by exp((score - the largest) * scale), and returns the sum of those.
  virtual float exponentiate(float* scores, int count, float scale) const = 0;
  // Replaces each gate by its activation.
  virtual void gate(float* gates, const float* ups, int count, Gating gating) const = 0;

 protected:
  ~Kernels() = default;
};

// The kernels that this processor can run, fastest first.
std::vector<const Kernels*> supported_kernels();

const Kernels& avx512_kernels();
const Kernels& avx2_kernels();
const Kernels& portable_kernels();

}  // namespace outrider
