#include "engine/ops/cuda/blas.h"

#include "core/error.h"

namespace outrider {
namespace {

constexpr size_t kWorkspaceBytes = size_t{32} << 20;
constexpr int kMaxAlgorithms = 8;

void check_blas(cublasStatus_t status) {
  ensure(status == CUBLAS_STATUS_SUCCESS, "cuBLASLt error: ", cublasLtGetStatusString(status));
}

cublasLtHandle_t make_handle() {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle));
  return handle;
}

// cuBLAS is column-major, so it sees each of our matrices transposed.
cublasLtMatrixLayoutOpaque_t layout_of(const Matrix& matrix) {
  cudaDataType type = CUDA_R_32F;
  if (matrix.dtype == DType::kBFloat16) type = CUDA_R_16BF;
  if (matrix.dtype == DType::kFloat16) type = CUDA_R_16F;
  cublasLtMatrixLayoutOpaque_t layout;
  check_blas(cublasLtMatrixLayoutInit(&layout, type, matrix.cols, matrix.rows, matrix.cols));
  return layout;
}

// out^T = weight * in^T.
struct Matmul {
  explicit Matmul(const LinearArgs& args)
      : weight(layout_of(args.weight.matrix())), in(layout_of(args.in)), out(layout_of(args.out)) {
    check_blas(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    const cublasOperation_t transpose = CUBLAS_OP_T;
    check_blas(cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose,
                                              sizeof transpose));
  }

  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t weight;
  cublasLtMatrixLayoutOpaque_t in;
  cublasLtMatrixLayoutOpaque_t out;
};

}  // namespace

Blas::Blas(CudaDevice& device)
    : device_(device),
      handle_(make_handle(), cublasLtDestroy),
      workspace_(device.allocate(kWorkspaceBytes)) {}

std::vector<Blas::Algorithm> Blas::algorithms(const LinearArgs& args) const {
  cublasLtMatmulPreferenceOpaque_t preference;
  check_blas(cublasLtMatmulPreferenceInit(&preference));
  check_blas(cublasLtMatmulPreferenceSetAttribute(&preference,
                                                  CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                  &kWorkspaceBytes, sizeof kWorkspaceBytes));
  const uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_NONE;
  check_blas(cublasLtMatmulPreferenceSetAttribute(
      &preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes, sizeof schemes));
  Matmul matmul(args);
  cublasLtMatmulHeuristicResult_t results[kMaxAlgorithms];
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), &matmul.operation, &matmul.weight, &matmul.in, &matmul.out, &matmul.out,
      &preference, kMaxAlgorithms, results, &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
  check_blas(status);
  std::vector<Algorithm> found(count);
  for (int i = 0; i < count; ++i) found[i] = results[i].algo;
  return found;
}

bool Blas::suits(const LinearArgs& args, const Algorithm& algorithm) const {
  Matmul matmul(args);
  cublasLtMatmulHeuristicResult_t result;
  return cublasLtMatmulAlgoCheck(handle_.get(), &matmul.operation, &matmul.weight, &matmul.in,
                                 &matmul.out, &matmul.out, &algorithm,
                                 &result) == CUBLAS_STATUS_SUCCESS &&
         result.workspaceSize <= kWorkspaceBytes;
}

void Blas::multiply(const LinearArgs& args, const Algorithm& algorithm) const {
  Matmul matmul(args);
  const float one = 1;
  const float zero = 0;
  check_blas(cublasLtMatmul(handle_.get(), &matmul.operation, &one, args.weight.data,
                            &matmul.weight, args.in.data, &matmul.in, &zero, args.out.data,
                            &matmul.out, args.out.data, &matmul.out, &algorithm, workspace_.get(),
                            kWorkspaceBytes, device_.stream()));
}

}  // namespace outrider
