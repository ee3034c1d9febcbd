#include "bench/step/baseline.h"

#include <cublas_v2.h>

#include <chrono>

#include "core/cuda/launch.cuh"

namespace outrider {
namespace {

constexpr int kReplays = 15;

void check_blas(cublasStatus_t status) {
  ensure(status == CUBLAS_STATUS_SUCCESS, "cuBLAS error: ", cublasGetStatusString(status));
}

// Two replays stay in flight, so that launching is hidden as it is for real steps.
double replay_ms(Device& device, const std::function<void()>& enqueue) {
  enqueue();
  const auto graph = device.capture(enqueue);
  const std::unique_ptr<Event> done[] = {device.make_event(), device.make_event()};
  std::vector<double> intervals;
  auto last = std::chrono::steady_clock::now();
  for (int replay = 0; replay < kReplays + 2; ++replay) {
    graph->replay();
    done[replay % 2]->record();
    done[(replay + 1) % 2]->wait();
    const auto now = std::chrono::steady_clock::now();
    if (replay >= 2)
      intervals.push_back(std::chrono::duration<double, std::milli>(now - last).count());
    last = now;
  }
  device.synchronize();
  return median(intervals);
}

// Compares with a value that never comes up, so that the loads cannot be dropped.
__global__ void read_all(const uint4* data, size_t count, uint32_t never, uint32_t* sink) {
  uint32_t bits = 0;
#pragma unroll 8
  for (size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count;
       i += size_t{gridDim.x} * blockDim.x) {
    const uint4 value = data[i];
    bits |= value.x | value.y | value.z | value.w;
  }
  if (bits == never) *sink = bits;
}

}  // namespace

Baseline::Baseline(Device& device, const ModelConfig& config)
    : device_(device),
      weights_(load_weights({.random = true, .dtype = DType::kBFloat16}, config,
                            shard_model(config, config.vocab_size, 0, 1), &device)) {}

double Baseline::cublas_ms(int rows, int logit_rows) {
  cublasHandle_t handle = nullptr;
  check_blas(cublasCreate(&handle));
  const std::unique_ptr<cublasContext, decltype(&cublasDestroy)> owner(handle, cublasDestroy);
  check_blas(cublasSetStream(handle, as_cuda(device_).stream()));
  constexpr size_t kWorkspaceBytes = size_t{32} << 20;
  const Memory workspace = device_.allocate(kWorkspaceBytes);
  check_blas(cublasSetWorkspace(handle, workspace.get(), kWorkspaceBytes));

  const void* in = weights_.embedding.data;  // random values, and more than enough of them
  const MatrixBuffer out(device_, DType::kBFloat16, rows, weights_.head.rows);
  const auto multiply = [&](const Weight& weight, int count) {
    const float one = 1;
    const float zero = 0;
    check_blas(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, weight.rows, count, weight.cols, &one,
                            weight.data, CUDA_R_16BF, weight.cols, in, CUDA_R_16BF, weight.cols,
                            &zero, out.view().data, CUDA_R_16BF, weight.rows, CUBLAS_COMPUTE_32F,
                            CUBLAS_GEMM_DEFAULT));
  };
  return replay_ms(device_, [&] {
    for (const Layer& layer : weights_.layers) {
      const int completed = &layer == &weights_.layers.back() ? logit_rows : rows;
      const std::vector<Weight> attention = layer.mixer->weights();
      multiply(attention.front(), rows);
      multiply(attention.back(), completed);
      for (const Weight& weight : layer.feed_forward->weights()) multiply(weight, completed);
    }
    multiply(weights_.head, logit_rows);
  });
}

double Baseline::read_ms(double bytes) {
  const Buffer<uint32_t> sink(device_, 1);
  CudaDevice& gpu = as_cuda(device_);
  const Weight& data = weights_.head;
  constexpr int kPasses = 8;
  const double ms = replay_ms(device_, [&] {
    for (int pass = 0; pass < kPasses; ++pass) {
      launch(gpu, read_all, {.grid = 16 * gpu.multiprocessors(), .block = 512},
             static_cast<const uint4*>(pass % 2 == 0 ? data.data : weights_.embedding.data),
             data.bytes() / sizeof(uint4), 1U, sink.data());
    }
  });
  return ms * bytes / (kPasses * static_cast<double>(data.bytes()));
}

}  // namespace outrider
