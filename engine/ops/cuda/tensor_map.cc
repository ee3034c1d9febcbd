#include "engine/ops/cuda/tensor_map.h"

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

}  // namespace

CUtensorMap make_tensor_map(const Matrix& matrix, int box_rows) {
  static const auto encode = find_encoder();
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(matrix.cols),
                              static_cast<cuuint64_t>(matrix.rows)};
  const cuuint64_t row_bytes = matrix.row_bytes();
  const cuuint32_t box[] = {kBoxColumns, static_cast<cuuint32_t>(box_rows)};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  const CUresult result =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, matrix.data, sizes, &row_bytes, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  ensure(result == CUDA_SUCCESS, "cuTensorMapEncodeTiled failed with ", static_cast<int>(result));
  return map;
}

}  // namespace outrider
