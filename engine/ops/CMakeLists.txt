outrider_library(ops
  SOURCES ops.cc cpu/activation.cc cpu/attention.cc cpu/delta_net.cc cpu/embed.cc
          cpu/experts.cc cpu/kernels.cc
          cpu/kernels_portable.cc cpu/linear.cc cpu/norm.cc cpu/ops.cc cpu/quantize.cc cpu/rope.cc
          cpu/weight_panels.cc
  CUDA_SOURCES cuda/activation.cu cuda/attention/attention.cu cuda/attention/fold.cu cuda/blas.cc
               cuda/attention/prefill.cu cuda/delta_net/delta_net.cu
               cuda/embed.cu cuda/experts.cu cuda/linear.cc cuda/norm.cu cuda/ops.cc
               cuda/order_probe.cu cuda/quantize.cu cuda/rope.cu
               cuda/streamed/streamed_linear.cu
               cuda/tensor_map.cc cuda/tiled_linear.cu cuda/gemm/gemm.cc cuda/gemm/portable.cu
               cuda/gemm/tiling.cc cuda/gemm/warpgroup_16bit.cu cuda/gemm/warpgroup_fp8.cu
               cuda/gemm/warpgroup_swapped.cu cuda/router_linear.cu cuda/four_bit/portable.cu
               cuda/four_bit/streamed.cu cuda/four_bit/tiling.cc cuda/four_bit/warpgroup_bfloat16.cu
               cuda/four_bit/warpgroup_float16.cu
  PUBLIC outrider::core
  CUDA_PRIVATE CUDA::cublasLt spdlog::spdlog)

# Only these two files use wider instructions, and cpu/kernels.cc asks the processor first.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  target_sources(outrider_ops PRIVATE cpu/kernels_avx2.cc cpu/kernels_avx512.cc)
  set_source_files_properties(cpu/kernels_avx2.cc PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  set_source_files_properties(cpu/kernels_avx512.cc PROPERTIES COMPILE_OPTIONS -mavx512f)
endif()
