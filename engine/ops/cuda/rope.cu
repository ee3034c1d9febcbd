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

  __device__ void norm(const HeadPart& weights, float epsilon) {
    float squares = 0;
    for (const auto& half : values) {
      for (const float element : half) squares = fmaf(element, element, squares);
    }
    const float scale = rsqrtf(sum_over_head(squares) / (2 * lanes * kColumnUnit) + epsilon);
    for (int half = 0; half < 2; ++half) {
      for (int i = 0; i < kColumnUnit; ++i) values[half][i] *= scale * weights.values[half][i];
    }
  }

  // Its halves become the cosines and the sines for this lane's part of a head.
  __device__ void load_rotation(const float* rotation) {
    const auto* aligned = static_cast<const float*>(__builtin_assume_aligned(rotation, 16));
    for (int half = 0; half < 2; ++half) {
      for (int i = 0; i < kColumnUnit; ++i)
        values[half][i] = aligned[(half * lanes + part) * kColumnUnit + i];
    }
  }

  __device__ void rotate(const HeadPart& rotation) {
    for (int i = 0; i < kColumnUnit; ++i) {
      const float cosine = rotation.values[0][i];
      const float sine = rotation.values[1][i];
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
// It is all latency, so it fetches what it can before its inputs are there.
template <class T>
__global__ void rope_kernel(RopeArgs args) {
  release_successor();
  const KvLayer& kv = args.kv;
  const int lanes = kv.head_dim / (2 * kColumnUnit);
  const int query_heads = args.queries.cols / kv.head_dim;
  const size_t row = blockIdx.x;
  const int thread = blockIdx.y * kThreads + threadIdx.x;
  const int head = thread / lanes;
  const bool is_query = head < query_heads;
  HeadPart<T> norm_weights{lanes, thread % lanes};
  if (args.q_norm.data != nullptr)
    norm_weights.add(is_query ? args.q_norm.data : args.k_norm.data, 0);
  if (!args.batch.settled) await_inputs();
  const int slot = read_early(args.batch.slot + row);
  const int position = read_early(args.batch.position + row);
  if (head >= query_heads + kv.heads || slot == kNoSlot) return await_inputs();
  const int page = read_early(kv.table.of(slot) + position / kPageTokens);
  const auto* rotation =
      static_cast<const float*>(args.rotation.data) + int64_t{position} * kv.head_dim;
  HeadPart<T> turn{lanes, thread % lanes};
  if (args.rotation.data != nullptr) turn.load_rotation(rotation);
  await_inputs();

  const auto load = [&](int index) {
    HeadPart<T> loaded{lanes, thread % lanes};
    loaded.add(args.qkv.data, row * (query_heads + 2 * kv.heads) + index);
    if (args.bias.data != nullptr) loaded.add(args.bias.data, index);
    return loaded;
  };
  HeadPart<T> rotated = load(head);
  HeadPart<T> value = is_query ? rotated : load(head + kv.heads);
  if (args.q_norm.data != nullptr) rotated.norm(norm_weights, args.epsilon);
  if (args.rotation.data != nullptr) rotated.rotate(turn);
  if (is_query) {
    rotated.store(static_cast<T*>(args.queries.data) + (row * query_heads + head) * kv.head_dim);
    return;
  }

  const int64_t offset = kv.offset_in(page, position, head - query_heads);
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
