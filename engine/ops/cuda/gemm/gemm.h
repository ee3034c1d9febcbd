#pragma once

#include "core/buffer.h"
#include "core/cuda/device.h"
#include "engine/ops/cuda/gemm/tiling.h"

namespace outrider {

// GEMMs with quantised weights, with experts, or with both. The GPU and the weight decide which
// kernel runs, and never the number of rows, so a row's bits are the same in every batch.
class CudaGemm {
 public:
  explicit CudaGemm(CudaDevice& device);

  bool quantizes_inputs(const Weight& weight) const;
  void prepare(const Weight& weight, int max_rows);
  void run(const LinearArgs& args) const;
  // As Pairing::kLeads. False, with nothing done, where its kernel cannot.
  bool run_leading(const LinearArgs& args) const;
  // The GEMM and its GLU, or nothing and false where those would be two kernels.
  bool run_gated(const LinearArgs& args, const Activations& out) const;

 private:
  bool uses_warpgroups(const Weight& weight) const;
  Fp8Rows fp8_inputs(const LinearArgs& args) const;
  bool launch(Gemm gemm) const;

  CudaDevice& device_;
  bool has_warpgroups_;
  // For callers that bring no FP8 inputs.
  Buffer<uint8_t> values_;
  Buffer<float> scales_;
};

}  // namespace outrider
