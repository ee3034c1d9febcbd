#pragma once

#include "core/cuda/launch.cuh"
#include "core/for_each.h"
#include "core/portable.h"

namespace outrider {

template <class Body>
__global__ void for_each_kernel(int count, Body body) {
  release_successor();
  await_inputs();
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) body(index);
}

template <class Body>
void cuda_for_each(Device& device, int count, const Body& body) {
  constexpr int kThreads = 128;
  launch(as_cuda(device), for_each_kernel<Body>,
         {.grid = ceil_div(count, kThreads), .block = kThreads, .uses_pdl = true}, count, body);
}

}  // namespace outrider
