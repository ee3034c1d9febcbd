#include "engine/ops/cuda/gemm/warpgroup_kernel.cuh"

namespace outrider {
namespace {

template <class Element, int kRows>
bool launch_with_rows(CudaDevice& device, const Gemm& gemm, const GemmTiling& tiling) {
  return launch_if_tiled_so<TileShape<Element, 1, 32, 1, kRows>>(device, gemm, tiling) ||
         launch_if_tiled_so<TileShape<Element, 1, 32, 2, kRows>>(device, gemm, tiling) ||
         launch_if_tiled_so<TileShape<Element, 1, 64, 1, kRows>>(device, gemm, tiling) ||
         launch_if_tiled_so<TileShape<Element, 1, 64, 2, kRows>>(device, gemm, tiling);
}

}  // namespace

void launch_swapped_gemm(CudaDevice& device, const Gemm& gemm, const GemmTiling& tiling) {
  const auto launch_with = [&]<class Element>(Element) {
    ensure(launch_with_rows<Element, 8>(device, gemm, tiling) ||
               launch_with_rows<Element, 16>(device, gemm, tiling),
           "no swapped kernel has this tiling");
  };
  gemm.weight.is_fp8() ? launch_with(Fp8()) : with_element_type(gemm.in.dtype, launch_with);
}

}  // namespace outrider
