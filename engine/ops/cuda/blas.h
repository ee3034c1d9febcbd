#pragma once

#include <cublasLt.h>

#include <memory>
#include <vector>

#include "core/cuda/device.h"
#include "engine/ops/ops.h"

namespace outrider {

// cuBLASLt's GEMMs, with the choice of algorithm left to the caller.
class Blas {
 public:
  using Algorithm = cublasLtMatmulAlgo_t;

  explicit Blas(CudaDevice& device);

  // The algorithms for this shape, cuBLASLt's favourite first: only those that leave the sum over
  // the inputs in one piece.
  std::vector<Algorithm> algorithms(const LinearArgs& args) const;

  bool suits(const LinearArgs& args, const Algorithm& algorithm) const;
  void multiply(const LinearArgs& args, const Algorithm& algorithm) const;

 private:
  CudaDevice& device_;
  std::unique_ptr<cublasLtContext, cublasStatus_t (*)(cublasLtHandle_t)> handle_;
  Memory workspace_;
};

}  // namespace outrider
