#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "core/cuda/warp.cuh"
#include "engine/ops/cuda/kernels.h"
#include "engine/ops/cuda/ops.h"
#include "engine/ops/cuda/quantize.cuh"

namespace outrider {
namespace {

constexpr int kThreads = 128;

// A few neighbouring lanes share a head. The first `paired` each hold a pack and the one that
// pairs with it, and the others two packs of the rest.
template <class T>
struct HeadPart {
  int lanes;  // head_dim / 16, a power of two up to a warp
  int part;   // this lane's place among them
  int paired;
  float values[2][kColumnUnit] = {};

  __device__ int pack_of(int half) const {
    return part < paired ? half * paired + part : 2 * part + half;
  }

  // As words, which the compiler leaves alone until they are needed.
  struct Loaded {
    uint4 packs[2];
  };

  __device__ Loaded load(const void* heads, size_t head) const {
    const uint4* packs = static_cast<const uint4*>(heads) + 2 * head * lanes;
    return {{packs[pack_of(0)], packs[pack_of(1)]}};
  }

  __device__ void add(const Loaded& loaded) {
    for (int half = 0; half < 2; ++half) {
      Pack<T> pack;
      memcpy(&pack, &loaded.packs[half], sizeof(pack));
      for (int i = 0; i < kColumnUnit; ++i) values[half][i] += pack.get(i);
    }
  }

  __device__ void store(void* head) const {
    for (int half = 0; half < 2; ++half) {
      Pack<T> pack;
      for (int i = 0; i < kColumnUnit; ++i) pack.set(i, values[half][i]);
      static_cast<Pack<T>*>(head)[pack_of(half)] = pack;
    }
  }

  __device__ void store_fp8(void* head) const {
    for (int half = 0; half < 2; ++half) {
      uint32_t words[2] = {};
      for (int i = 0; i < kColumnUnit; i += 2) {
        // Saturating would hide an infinity.
        const auto kept = [&](float value) { return isinf(value) ? NAN : value; };
        words[i / 4] |= fp8_pair(kept(values[half][i]), kept(values[half][i + 1])) << i % 4 * 8;
      }
      static_cast<uint2*>(head)[pack_of(half)] = {words[0], words[1]};
    }
  }

  __device__ void fill(float value) {
    for (auto& half : values) {
      for (float& element : half) element = value;
    }
  }

  __device__ float sum_over_head(float value) const {
    const unsigned mask = kAllLanes >> (kWarpSize - lanes) << (threadIdx.x % kWarpSize - part);
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      value += __shfl_xor_sync(mask, value, distance);
    }
    return value;
  }

  __device__ float inverse_rms(float epsilon) const {
    float squares = 0;
    for (const auto& half : values) {
      for (const float element : half) squares = fmaf(element, element, squares);
    }
    return rsqrtf(sum_over_head(squares) / (2 * lanes * kColumnUnit) + epsilon);
  }

  __device__ void norm(float epsilon) {
    const float scale = inverse_rms(epsilon);
    for (auto& half : values) {
      for (float& element : half) element *= scale;
    }
  }

  __device__ void norm(const HeadPart& weights, float epsilon) {
    const float scale = inverse_rms(epsilon);
    for (int half = 0; half < 2; ++half) {
      for (int i = 0; i < kColumnUnit; ++i) values[half][i] *= scale * weights.values[half][i];
    }
  }

  // From a row of the RoPE table, its halves become the cosines and the sines.
  __device__ void load_floats(const void* floats) {
    for (int half = 0; half < 2; ++half) {
      for (int i = 0; i < kColumnUnit; i += 4) {
        const float4 four =
            static_cast<const float4*>(floats)[(pack_of(half) * kColumnUnit + i) / 4];
        memcpy(&values[half][i], &four, sizeof(four));
      }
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

// What follows from the arguments, worked out on the host.
struct RopeLayout {
  int query_heads;
  int first_key;  // these two among the heads of qkv
  int first_value;
  int paired_lanes;
  int turning_lanes;
};

// Grid: (rows, blocks along a row). A key head's lanes also move the value head that goes with it.
// It is all latency, so it fetches what it can before its inputs are there.
template <class T, bool kNormsValues>
__global__ void rope_kernel(RopeArgs args, RopeLayout layout) {
  release_successor();
  const KvLayer& kv = args.kv;
  const int lanes = kv.head_dim / (2 * kColumnUnit);
  const int query_heads = layout.query_heads;
  const size_t row = blockIdx.x;
  const int thread = blockIdx.y * kThreads + threadIdx.x;
  const int head = thread / lanes;
  const bool is_query = head < query_heads;
  const HeadPart<T> zeros{lanes, thread % lanes, layout.paired_lanes};
  const bool turns = zeros.part < layout.turning_lanes;
  HeadPart<T> norm_weights = zeros;
  if (const void* norm = is_query ? args.q_norm.data : args.k_norm.data) {
    args.q_norm.dtype == DType::kFloat32 ? norm_weights.load_floats(norm)
                                         : norm_weights.add(zeros.load(norm, 0));
  }
  if (!args.batch.settled) await_inputs();
  const int slot = read_early(args.batch.slot + row);
  const int position = read_early(args.batch.position + row);
  if (head >= query_heads + kv.heads || slot == kNoSlot) return await_inputs();
  const int page = read_early(kv.table.of(slot) + position / kPageTokens);
  const auto* rotation =
      static_cast<const float*>(args.rotation.data) + int64_t{position} * args.rotation.cols;
  HeadPart<T> turn{lanes, zeros.part, layout.turning_lanes};
  if (turns) turn.load_floats(rotation);
  const size_t first_head = row * (layout.first_value + kv.heads);
  const int kv_head = head - query_heads;
  const int rotated_head = is_query ? head : layout.first_key + kv_head;
  const int value_head = is_query ? head : layout.first_value + kv_head;
  await_inputs();

  HeadPart<T> rotated = zeros;
  HeadPart<T> value = zeros;
  const auto add_from = [&](const void* heads, size_t first) {
    const auto loaded = zeros.load(heads, first + rotated_head);
    value.add(zeros.load(heads, first + value_head));
    rotated.add(loaded);
  };
  add_from(args.qkv.data, first_head);
  if (args.bias.data != nullptr) add_from(args.bias.data, 0);
  if (args.q_norm.data != nullptr) rotated.norm(norm_weights, args.epsilon);
  if (turns) rotated.rotate(turn);
  if (is_query) {
    rotated.store(static_cast<T*>(args.queries.data) + (row * query_heads + head) * kv.head_dim);
    return;
  }

  const int64_t offset = kv.offset_in(page, position, kv_head);
  if constexpr (kNormsValues) value.norm(args.epsilon);
  if (!value.finite_once_rounded()) {
    value.fill(0);
    rotated.fill(NAN);
  }
  if (kv.is_fp8) {
    rotated.store_fp8(static_cast<uint8_t*>(kv.keys) + offset);
    return value.store_fp8(static_cast<uint8_t*>(kv.values) + offset);
  }
  rotated.store(static_cast<T*>(kv.keys) + offset);
  value.store(static_cast<T*>(kv.values) + offset);
}

}  // namespace

void launch_rope(CudaDevice& device, const RopeArgs& args) {
  const int threads = (args.queries.cols + args.kv.heads * args.kv.head_dim) / (2 * kColumnUnit);
  const dim3 grid(args.batch.rows, ceil_div(threads, kThreads));
  const RopeLayout layout{args.queries.cols / args.kv.head_dim, args.first_key(),
                          args.first_value(), args.paired_dim() / kCudaRotationUnit,
                          args.rotation.present() ? args.rotation.cols / kCudaRotationUnit : 0};
  with_element_type(args.qkv.dtype, [&]<class T>(T) {
    launch(device, args.norms_values ? rope_kernel<T, true> : rope_kernel<T, false>,
           {.grid = grid, .block = kThreads, .uses_pdl = true}, args, layout);
  });
}

}  // namespace outrider
