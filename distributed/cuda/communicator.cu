#include "distributed/cuda/communicator.h"

#include <nccl.h>

#include <algorithm>

#include "core/buffer.h"
#include "core/cuda/element.cuh"
#include "core/cuda/launch.cuh"
#include "distributed/shard.h"

namespace outrider {
namespace {

// Up to here latency rules, and one all-gather beats two collectives that move fewer bytes.
constexpr size_t kGatherLimitBytes = 128 << 10;
constexpr size_t kPackBytes = sizeof(Pack<__half>);

using outrider::check;

void check(ncclResult_t status) {
  if (status == ncclSuccess) return;
  fail(ErrorCode::kUnavailable, "NCCL error: ", ncclGetErrorString(status), ". ",
       ncclGetLastError(nullptr));
}

// parts [ranks, stride] -> sum [count], in packs.
template <class T>
__global__ void add_in_rank_order(const Pack<T>* parts, int ranks, int stride, int count,
                                  Pack<T>* sum) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  float total[Pack<T>::kSize];
  for (int rank = 0; rank < ranks; ++rank) {
    const Pack<T> part = parts[static_cast<size_t>(rank) * stride + index];
    for (int i = 0; i < Pack<T>::kSize; ++i) {
      total[i] = rank == 0 ? part.get(i) : total[i] + part.get(i);
    }
  }
  Pack<T> result;
  for (int i = 0; i < Pack<T>::kSize; ++i) result.set(i, total[i]);
  sum[index] = result;
}

// NCCL's own all-reduce adds in an order that depends on the message, so NCCL only moves bytes
// here, and each rank adds locally.
class CudaCommunicator final : public Communicator {
 public:
  CudaCommunicator(CudaDevice& device, Peers& peers, size_t max_reduce_bytes)
      : device_(device),
        rank_(peers.rank),
        size_(peers.size()),
        max_reduce_bytes_(max_reduce_bytes),
        parts_(device, std::max(size_ * kGatherLimitBytes, max_reduce_bytes + size_ * kPackBytes)) {
    ncclUniqueId id;
    if (rank_ == 0) {
      check(ncclGetUniqueId(&id));
      for (int other = 1; other < size_; ++other) {
        peers.sockets[other].send(std::as_bytes(std::span(&id, 1)));
      }
    } else {
      peers.sockets[0].receive(std::as_writable_bytes(std::span(&id, 1)));
    }
    check(ncclCommInitRank(&nccl_, size_, id, rank_));
    connect();
  }
  CudaCommunicator(const CudaCommunicator&) = delete;
  ~CudaCommunicator() override { ncclCommAbort(nccl_); }  // never waits for a lost peer

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void all_gather(const void* part, void* gathered, size_t bytes) override {
    check(ncclAllGather(part, gathered, bytes, ncclChar, nccl_, device_.stream()));
  }

  void all_reduce(const Matrix& values) override {
    ensure(values.bytes() % kPackBytes == 0 && values.bytes() <= max_reduce_bytes_,
           "all_reduce of an unsupported size: ", values.bytes(), " bytes");
    const int packs = static_cast<int>(values.bytes() / kPackBytes);
    if (values.bytes() <= kGatherLimitBytes) {
      all_gather(values.data, parts_.data(), values.bytes());
      add_parts(values.dtype, packs, packs, values.data);
    } else {
      reduce_by_slices(static_cast<std::byte*>(values.data), values.dtype, packs);
    }
  }

 private:
  // NCCL connects on first use, which must not happen under graph capture.
  void connect() {
    Buffer<std::byte> probe(device_, size_ * kPackBytes);
    all_gather(probe.data(), parts_.data(), kPackBytes);
    reduce_by_slices(probe.data(), DType::kBFloat16, size_);
    device_.synchronize();
  }

  // Each rank receives one slice from all ranks, adds it up, and sends the sum to all.
  void reduce_by_slices(std::byte* values, DType dtype, int packs) {
    const int stride = ceil_div(packs, size_);
    const Range own = shard_range(packs, rank_, size_);
    const auto slice = [&](int rank) {
      const Range range = shard_range(packs, rank, size_);
      return std::span(values + range.begin * kPackBytes, range.size() * kPackBytes);
    };
    const auto part = [&](int rank) {
      return std::span(parts_.data() + rank * stride * kPackBytes, own.size() * kPackBytes);
    };
    device_.copy(part(rank_).data(), slice(rank_).data(), slice(rank_).size());
    swap_with_peers(slice, part);
    add_parts(dtype, stride, own.size(), slice(rank_).data());
    swap_with_peers([&](int /*rank*/) { return slice(rank_); }, slice);
  }

  template <class Outgoing, class Incoming>
  void swap_with_peers(const Outgoing& outgoing, const Incoming& incoming) {
    check(ncclGroupStart());
    for (int other = 0; other < size_; ++other) {
      if (other == rank_) continue;
      const auto out = outgoing(other);
      const auto in = incoming(other);
      check(ncclSend(out.data(), out.size(), ncclChar, other, nccl_, device_.stream()));
      check(ncclRecv(in.data(), in.size(), ncclChar, other, nccl_, device_.stream()));
    }
    check(ncclGroupEnd());
  }

  void add_parts(DType dtype, int stride, int packs, void* sum) {
    constexpr int kThreads = 256;
    with_element_type(dtype, [&]<class T>(T) {
      launch(device_, add_in_rank_order<T>, {.grid = ceil_div(packs, kThreads), .block = kThreads},
             reinterpret_cast<const Pack<T>*>(parts_.data()), size_, stride, packs,
             static_cast<Pack<T>*>(sum));
    });
  }

  CudaDevice& device_;
  int rank_;
  int size_;
  size_t max_reduce_bytes_;
  Buffer<std::byte> parts_;
  ncclComm_t nccl_ = nullptr;
};

}  // namespace

std::unique_ptr<Communicator> make_cuda_communicator(Device& device, Peers& peers,
                                                     size_t max_reduce_bytes) {
  return std::make_unique<CudaCommunicator>(as_cuda(device), peers, max_reduce_bytes);
}

}  // namespace outrider
