#include "engine/ops/cuda/gemm/gemm.h"

#include <cstdlib>

#include "engine/ops/cuda/four_bit/kernels.h"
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

void launch_warpgroup_four_bit(CudaDevice& device, const Gemm& gemm, const FourBitTiling& tiling) {
  ensure(suits(tiling, gemm), "a tiling does not suit its GEMM");
  (gemm.in.dtype == DType::kBFloat16 ? launch_four_bit_bfloat16 : launch_four_bit_float16)(
      device, gemm, tiling);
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

Fp8Rows CudaGemm::fp8_inputs(const LinearArgs& args) const {
  if (!args.weight.is_fp8() || args.in_fp8.present()) return args.in_fp8;
  ensure(
      args.in.size() <= values_.size() && scale_count(args.in.rows, args.in.cols) <= scales_.size(),
      "a GEMM's shape was not prepared");
  const Fp8Rows rows{values_.data(), scales_.data(), round_up(args.in.rows, kFp8ScaleUnit)};
  launch_quantize(device_, {args.in, rows});
  return rows;
}

// Returns whether it has filled in gemm.out_fp8.
bool CudaGemm::launch(Gemm gemm) const {
  if (gemm.weight.is_four_bit()) {
    if (usual_tile_rows(gemm) <= (has_warpgroups_ ? 16 : 32)) {
      // Clusters of four would not find a multiprocessor for each block.
      const bool narrows = gemm.weight.outputs() <= gemm.weight.cols;
      launch_streamed_four_bit(device_, gemm, has_warpgroups_ && narrows ? 2 : 1);
    } else if (has_warpgroups_) {
      launch_warpgroup_four_bit(device_, gemm,
                                choose_four_bit_tiling(gemm, device_.multiprocessors()));
    } else {
      launch_portable_four_bit(device_, gemm);
    }
    return false;
  }
  gemm.in_fp8 = fp8_inputs(gemm);
  const GemmTiling tiling = choose_tiling(gemm, device_.multiprocessors());
  // The clusters that quantise cost more than a kernel does, once each multiprocessor has three
  // blocks.
  const bool is_crowded = tiling.blocks_per_sm > 2 && !gemm.routing.present();
  if (!suits(tiling, gemm) || is_crowded) gemm.out_fp8 = {};
  launch_warpgroup_gemm(device_, gemm, tiling);
  return gemm.out_fp8.present();
}

void CudaGemm::run(const LinearArgs& args) const {
  if (args.weight.is_four_bit() || uses_warpgroups(args.weight)) {
    launch({args});
  } else {
    launch_portable_gemm(device_, args);
  }
  if (args.bias.present() && !args.weight.is_four_bit()) launch_add_bias(device_, args);
}

bool CudaGemm::run_leading(const LinearArgs& args) const {
  if (!uses_warpgroups(args.weight)) return false;
  Gemm gemm{args};
  gemm.leads = true;
  launch(gemm);
  return true;
}

bool CudaGemm::run_gated(const LinearArgs& args, const Activations& out) const {
  if (!args.weight.is_four_bit() && (!uses_warpgroups(args.weight) || args.bias.present()))
    return false;
  Gemm gemm{args, true, out.fp8};
  gemm.out = out.values;
  if (!launch(gemm) && out.fp8.present()) launch_quantize(device_, out);
  return true;
}

}  // namespace outrider
