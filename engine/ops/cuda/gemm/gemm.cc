#include "engine/ops/cuda/gemm/gemm.h"

#include <cstdlib>

#include "engine/ops/cuda/gemm/kernels.h"
#include "engine/ops/cuda/kernels.h"

namespace outrider {
namespace {

size_t scale_count(int rows, int cols) {
  return static_cast<size_t>(round_up(rows, kFp8ScaleUnit)) * ceil_div(cols, kFp8Group);
}

}  // namespace

void launch_warpgroup_gemm(CudaDevice& device, const Gemm& gemm, const GemmTiling& tiling) {
  ensure(suits(tiling, gemm), "a tiling does not suit its GEMM");
  if (tiling.swapped_rows > 0) return launch_swapped_gemm(device, gemm, tiling);
  (gemm.weight.is_fp8() ? launch_fp8_gemm : launch_16bit_gemm)(device, gemm, tiling);
}

CudaGemm::CudaGemm(CudaDevice& device)
    : device_(device),
      has_warpgroups_(has_tiled_linear() && std::getenv("OUTRIDER_PORTABLE_GEMM") == nullptr) {}

// The copy engine wants rows of whole 16-byte chunks, and a scale has to hold for one wgmma's
// outputs over a whole group of inputs.
bool CudaGemm::quantizes_inputs(const Weight& weight) const {
  if (!has_warpgroups_ || !weight.is_fp8() || weight.cols % 16 != 0) return false;
  if (weight.block_rows == 1) return weight.scale_cols() == 1;
  return weight.block_rows % 32 == 0 && weight.block_cols == kFp8Group;
}

bool CudaGemm::uses_warpgroups(const Weight& weight) const {
  return weight.is_fp8() ? quantizes_inputs(weight) : has_warpgroups_;
}

void CudaGemm::prepare(const Weight& weight, int max_rows) {
  if (!quantizes_inputs(weight)) return;
  const size_t values = static_cast<size_t>(max_rows) * weight.cols;
  if (values > values_.size()) values_ = Buffer<uint8_t>(device_, values);
  const size_t scales = scale_count(max_rows, weight.cols);
  if (scales > scales_.size()) scales_ = Buffer<float>(device_, scales);
}

Gemm CudaGemm::with_fp8_inputs(const LinearArgs& args) const {
  Gemm gemm{args};
  if (!args.weight.is_fp8() || args.in_fp8.present()) return gemm;
  ensure(
      args.in.size() <= values_.size() && scale_count(args.in.rows, args.in.cols) <= scales_.size(),
      "a GEMM's shape was not prepared");
  gemm.in_fp8 = {values_.data(), scales_.data(), round_up(args.in.rows, kFp8ScaleUnit)};
  launch_quantize(device_, {args.in, gemm.in_fp8});
  return gemm;
}

bool CudaGemm::run_leading(const LinearArgs& args) const {
  if (!uses_warpgroups(args.weight)) return false;
  Gemm gemm = with_fp8_inputs(args);
  gemm.leads = true;
  launch_warpgroup_gemm(device_, gemm, choose_tiling(gemm, device_.multiprocessors()));
  return true;
}

void CudaGemm::run(const LinearArgs& args) const {
  if (!uses_warpgroups(args.weight)) return launch_portable_gemm(device_, args);
  const Gemm gemm = with_fp8_inputs(args);
  launch_warpgroup_gemm(device_, gemm, choose_tiling(gemm, device_.multiprocessors()));
}

bool CudaGemm::run_gated(const LinearArgs& args, const Activations& out) const {
  if (!uses_warpgroups(args.weight)) return false;
  Gemm gemm = with_fp8_inputs(args);
  gemm.gated = true;
  gemm.out = out.values;
  gemm.out_fp8 = out.fp8;
  const GemmTiling tiling = choose_tiling(gemm, device_.multiprocessors());
  if (!suits(tiling, gemm)) gemm.out_fp8 = {};
  launch_warpgroup_gemm(device_, gemm, tiling);
  if (out.fp8.present() && !gemm.out_fp8.present()) launch_quantize(device_, out);
  return true;
}

}  // namespace outrider
