#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/kernels.h"

namespace outrider {
namespace {

constexpr int kThreads = 128;

// A few neighbouring lanes share a head. Each holds one pack from the head's first half, and the
// pack from the second half that rotates with it.
template <class T>
struct HeadPart {
  int lanes;  // head_dim / 16, a power of two
  int part;   // this lane's place among them
  float values[2][kColumnUnit] = {};

  __device__ void add(const void* heads, size_t head) {
    for (int half = 0; half < 2; ++half) {
      const Pack<T> pack = static_cast<const Pack<T>*>(heads)[(2 * head + half) * lanes + part];
      for (int i = 0; i < kColumnUnit; ++i) values[half][i] += pack.get(i);
    }
  }

  __device__ void store(void* head) const {
    for (int half = 0; half < 2; ++half) {
      Pack<T> pack;
      for (int i = 0; i < kColumnUnit; ++i) pack.set(i, values[half][i]);
      static_cast<Pack<T>*>(head)[half * lanes + part] = pack;
    }
  }

  __device__ void fill(float value) {
    for (auto& half : values) {
      for (float& element : half) element = value;
    }
  }

  __device__ float sum_over_head(float value) const {
    const unsigned mask = ((1U << lanes) - 1) << (threadIdx.x % kWarpSize - part);
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      value += __shfl_xor_sync(mask, value, distance);
    }
    return value;
  }

  __device__ void norm(const void* weight, float epsilon) {
    float squares = 0;
    for (const auto& half : values) {
      for (const float element : half) squares = fmaf(element, element, squares);
    }
    const float scale = rsqrtf(sum_over_head(squares) / (2 * lanes * kColumnUnit) + epsilon);
    HeadPart weights{lanes, part};
    weights.add(weight, 0);
    for (int half = 0; half < 2; ++half) {
      for (int i = 0; i < kColumnUnit; ++i) values[half][i] *= scale * weights.values[half][i];
    }
  }

  __device__ void rotate(const float* rotation) {
    const auto* cosines = static_cast<const float*>(__builtin_assume_aligned(rotation, 16));
    const float* sines = cosines + lanes * kColumnUnit;
    for (int i = 0; i < kColumnUnit; ++i) {
      const float cosine = cosines[part * kColumnUnit + i];
      const float sine = sines[part * kColumnUnit + i];
      const float first = values[0][i];
      values[0][i] = fmaf(first, cosine, -values[1][i] * sine);
      values[1][i] = fmaf(values[1][i], cosine, first * sine);
    }
  }

  __device__ bool finite_once_rounded() const {
    bool finite = true;
    for (const auto& half : values) {
      for (const float element : half) finite &= isfinite(static_cast<float>(T(element)));
    }
    return sum_over_head(finite ? 0.0F : 1.0F) == 0;
  }
};

// Grid: (rows, blocks along a row). A key head's lanes also move the value head that goes with it.
template <class T>
__global__ void rope_kernel(RopeArgs args) {
  release_successor();
  await_inputs();
  const KvLayer& kv = args.kv;
  const int lanes = kv.head_dim / (2 * kColumnUnit);
  const int query_heads = args.queries.cols / kv.head_dim;
  const size_t row = blockIdx.x;
  const int thread = blockIdx.y * kThreads + threadIdx.x;
  const int head = thread / lanes;
  const int slot = args.batch.slot[row];
  const int position = args.batch.position[row];
  if (head >= query_heads + kv.heads || slot == kNoSlot) return;

  const auto load = [&](int index) {
    HeadPart<T> loaded{lanes, thread % lanes};
    loaded.add(args.qkv.data, row * (query_heads + 2 * kv.heads) + index);
    if (args.bias.data != nullptr) loaded.add(args.bias.data, index);
    return loaded;
  };
  const bool is_query = head < query_heads;
  HeadPart<T> rotated = load(head);
  if (args.q_norm.data != nullptr) {
    rotated.norm(is_query ? args.q_norm.data : args.k_norm.data, args.epsilon);
  }
  rotated.rotate(static_cast<const float*>(args.rotation.data) + int64_t{position} * kv.head_dim);
  if (is_query) {
    rotated.store(static_cast<T*>(args.queries.data) + (row * query_heads + head) * kv.head_dim);
    return;
  }

  const int64_t offset = kv.offset(slot, position, head - query_heads);
  HeadPart<T> value = load(head + kv.heads);
  if (!value.finite_once_rounded()) {
    value.fill(0);
    rotated.fill(NAN);
  }
  rotated.store(static_cast<T*>(kv.keys) + offset);
  value.store(static_cast<T*>(kv.values) + offset);
}

}  // namespace

void launch_rope(CudaDevice& device, const RopeArgs& args) {
  const int threads = (args.queries.cols + args.kv.heads * args.kv.head_dim) / (2 * kColumnUnit);
  const dim3 grid(args.batch.rows, ceil_div(threads, kThreads));
  with_element_type(args.qkv.dtype, [&]<class T>(T) {
    launch(device, rope_kernel<T>, {.grid = grid, .block = kThreads, .starts_early = true}, args);
  });
}

}  // namespace outrider
