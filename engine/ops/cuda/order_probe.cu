#include "engine/ops/cuda/order_probe.h"

#include <algorithm>
#include <chrono>

#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "core/hash.h"

namespace outrider {
namespace {

constexpr int kThreads = 256;

// A block fills one row with values of many magnitudes. The row's second half repeats the first
// backwards, times `mirror`.
template <class T>
__global__ void fill_mirrored(T* values, int cols, bool rows_differ, float mirror) {
  T* row = values + size_t{blockIdx.x} * cols;
  const uint64_t seed = uint64_t{rows_differ ? blockIdx.x + 1 : 0} << 32;
  for (int column = threadIdx.x; column < cols / 2; column += kThreads) {
    const uint64_t bits = mix_bits(seed + column);
    const float value = signed_unit(bits) * static_cast<float>(1 << (bits % 8));
    row[column] = static_cast<T>(value);
    row[cols - 1 - column] = static_cast<T>(mirror * value);
  }
}

__global__ void compare_rows(const uint32_t* rows, const uint32_t* standard, int words,
                             int* differs) {
  const uint32_t* row = rows + size_t{blockIdx.x} * words;
  for (int word = threadIdx.x; word < words; word += kThreads) {
    if (row[word] != standard[word]) *differs = 1;
  }
}

}  // namespace

OrderProbe::OrderProbe(CudaDevice& device, const Matrix& weight, DType out_dtype, int max_rows)
    : device_(device),
      in_(device, weight.dtype, max_rows, weight.cols),
      weight_(device, weight.dtype, weight.rows, weight.cols),
      out_(device, out_dtype, max_rows, weight.rows),
      standard_(device, out_dtype, 1, weight.rows),
      differs_(device, 1) {
  with_element_type(weight.dtype, [&]<class T>(T) {
    launch(device, fill_mirrored<T>, {.grid = max_rows, .block = kThreads},
           static_cast<T*>(in_.view().data), weight.cols, false, -1.0F);
    launch(device, fill_mirrored<T>, {.grid = weight.rows, .block = kThreads},
           static_cast<T*>(weight_.view().data), weight.cols, true, 1.0F);
  });
  device.synchronize();  // a GEMM reads its weight without waiting for earlier kernels
}

void OrderProbe::adopt(const Multiply& multiply) {
  multiply(operands(1));
  device_.copy(standard_.view().data, out_.view().data, standard_.view().bytes());
}

bool OrderProbe::agrees(const Multiply& multiply, int rows) {
  device_.fill(out_.view().data, 0xFF, out_.top(rows).bytes());
  device_.fill(differs_.data(), 0, sizeof(int));
  multiply(operands(rows));
  launch(device_, compare_rows, {.grid = rows, .block = kThreads},
         static_cast<const uint32_t*>(out_.view().data),
         static_cast<const uint32_t*>(standard_.view().data),
         static_cast<int>(standard_.view().bytes() / sizeof(uint32_t)), differs_.data());
  return differs_.download()[0] == 0;
}

double OrderProbe::seconds(const Multiply& multiply, int rows) {
  // One run of a large GEMM is long enough to time.
  constexpr size_t kEnoughTerms = size_t{1} << 35;
  const auto runs =
      static_cast<int>(std::clamp<size_t>(kEnoughTerms / weight_.view().size() / rows, 1, 4));
  const auto start = std::chrono::steady_clock::now();
  for (int run = 0; run < runs; ++run) multiply(operands(rows));
  device_.synchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / runs;
}

}  // namespace outrider
