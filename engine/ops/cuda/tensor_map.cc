#include "engine/ops/cuda/tensor_map.h"

#include <algorithm>
#include <array>

#include "core/cuda/check.h"

namespace outrider {
namespace {

// Asking the runtime spares a link to the driver, which a machine without a GPU does not have.
decltype(&cuTensorMapEncodeTiled) find_encoder() {
  constexpr const char* kName = "cuTensorMapEncodeTiled";
  void* function = nullptr;
#if CUDART_VERSION >= 13000
  check(cudaGetDriverEntryPointByVersion(kName, &function, 12000, cudaEnableDefault));
#else
  check(cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault));
#endif
  ensure(function != nullptr, "the CUDA driver lacks ", kName);
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

// Dimensions come innermost first. The last two count only if they have strides.
struct Description {
  CUtensorMapDataType type;
  CUtensorMapSwizzle swizzle;
  void* data;
  std::array<size_t, 4> sizes;
  std::array<size_t, 3> stride_bytes;
  std::array<int, 4> box;
};

CUtensorMap describe(const Description& tensor) {
  static const auto encode = find_encoder();
  std::array<cuuint32_t, 4> box;
  std::ranges::copy(tensor.box, box.begin());
  const cuuint32_t steps[] = {1, 1, 1, 1};
  const auto dimensions = static_cast<cuuint32_t>(4 - std::ranges::count(tensor.stride_bytes, 0));
  CUtensorMap map;
  const CUresult result =
      encode(&map, tensor.type, dimensions, tensor.data, tensor.sizes.data(),
             tensor.stride_bytes.data(), box.data(), steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
             tensor.swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  ensure(result == CUDA_SUCCESS, "cuTensorMapEncodeTiled failed with ", static_cast<int>(result));
  return map;
}

std::array<size_t, 4> sizes_of(const Matrix& matrix) {
  return {static_cast<size_t>(matrix.cols), static_cast<size_t>(matrix.rows)};
}

}  // namespace

CUtensorMap make_tensor_map(const Matrix& matrix, int box_rows) {
  return describe({CU_TENSOR_MAP_DATA_TYPE_UINT16,
                   CU_TENSOR_MAP_SWIZZLE_128B,
                   matrix.data,
                   sizes_of(matrix),
                   {matrix.row_bytes()},
                   {kBoxColumns, box_rows}});
}

CUtensorMap make_run_tensor_map(void* data, int rows, size_t row_bytes, size_t run_bytes,
                                int box_rows, int box_runs) {
  return describe({CU_TENSOR_MAP_DATA_TYPE_UINT8,
                   CU_TENSOR_MAP_SWIZZLE_128B,
                   data,
                   {run_bytes, static_cast<size_t>(rows), row_bytes / run_bytes},
                   {row_bytes, run_bytes},
                   {2 * kBoxColumns, box_rows, box_runs}});
}

CUtensorMap make_row_group_tensor_map(void* data, int cols, int box_rows) {
  constexpr size_t kAnyGroups = size_t{1} << 30;
  const size_t row_bytes = sizeof(uint16_t) * cols;
  const int panels = cols / kBoxColumns;
  return describe({CU_TENSOR_MAP_DATA_TYPE_UINT16,
                   CU_TENSOR_MAP_SWIZZLE_128B,
                   data,
                   {kBoxColumns, 8, static_cast<size_t>(panels), kAnyGroups},
                   {row_bytes, sizeof(uint16_t) * kBoxColumns, 8 * row_bytes},
                   {kBoxColumns, 8, panels, box_rows / 8}});
}

// A box's side is at most 256 elements.
CUtensorMap make_four_bit_tensor_map(const Weight& weight, int box_rows, int box_cols) {
  const size_t tile_bytes = weight.tile().bytes();
  const size_t row_tiles = ceil_div(weight.cols, FourBitTile::kCols);
  const size_t words = tile_bytes / sizeof(uint64_t);
  return describe({CU_TENSOR_MAP_DATA_TYPE_UINT64,
                   CU_TENSOR_MAP_SWIZZLE_NONE,
                   weight.data,
                   {words, row_tiles, ceil_div<size_t>(weight.rows, FourBitTile::kRows)},
                   {tile_bytes, row_tiles * tile_bytes},
                   {static_cast<int>(words), box_cols, box_rows}});
}

CUtensorMap make_plain_tensor_map(const Matrix& matrix, int box_rows, int box_cols) {
  return describe({CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
                   CU_TENSOR_MAP_SWIZZLE_NONE,
                   matrix.data,
                   sizes_of(matrix),
                   {matrix.row_bytes()},
                   {box_cols, box_rows}});
}

}  // namespace outrider
