#include "distributed/link_check.h"

#include <algorithm>
#include <chrono>

#include "core/buffer.h"
#include "core/hash.h"

namespace outrider {
namespace {

constexpr size_t kMaxGatherBytes = 256 << 10;

// From 0 to 3, so that the sum over 64 ranks is exact in bfloat16.
float known_value(int rank, size_t index) {
  return static_cast<float>(mix_bits(index * 64 + rank) % 4);
}

[[noreturn]] void fail_exchange(const char* collective, size_t bytes) {
  fail(ErrorCode::kUnavailable, "the first ", collective, " of ", bytes,
       " bytes delivered wrong values, so the links between the ranks are not sound. Between GPUs, "
       "try NCCL_P2P_DISABLE=1, and see what NCCL_DEBUG=INFO prints");
}

void check_gather(Device& device, Communicator& communicator, size_t bytes) {
  const size_t count = bytes / sizeof(uint64_t);
  std::vector<uint64_t> expected(count * communicator.size());
  for (size_t i = 0; i < expected.size(); ++i) expected[i] = mix_bits(i + 1);
  Buffer<uint64_t> part(device, count);
  const Buffer<uint64_t> gathered(device, expected.size());
  part.upload(std::span(expected).subspan(communicator.rank() * count, count));
  communicator.all_gather(part.data(), gathered.data(), bytes);
  if (gathered.download() != expected) fail_exchange("all-gather", bytes);
}

void check_reduce(Device& device, Communicator& communicator, const Matrix& values) {
  std::vector<float> own(values.size());
  std::vector<float> sum(values.size());
  for (size_t i = 0; i < own.size(); ++i) {
    own[i] = known_value(communicator.rank(), i);
    for (int rank = 0; rank < communicator.size(); ++rank) sum[i] += known_value(rank, i);
  }
  std::vector<std::byte> bytes(values.bytes());
  from_float(own, bytes.data(), values.dtype);
  device.upload(values.data, bytes.data(), bytes.size());
  communicator.all_reduce(values);
  device.download(bytes.data(), values.data, bytes.size());
  to_float(bytes.data(), values.dtype, own);
  if (own != sum) fail_exchange("all-reduce", bytes.size());
}

}  // namespace

ReduceTime check_links(Device& device, Communicator& communicator, size_t bytes, int repeats) {
  check_gather(device, communicator, std::min(bytes, kMaxGatherBytes));
  const MatrixBuffer values(device, DType::kBFloat16, 1,
                            static_cast<int>(bytes / size_of(DType::kBFloat16)));
  check_reduce(device, communicator, values.view());

  // Once more, so that no rank's clock starts while another still compares.
  communicator.all_reduce(values.view());
  device.synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int run = 0; run < repeats; ++run) communicator.all_reduce(values.view());
  device.synchronize();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return {bytes, elapsed.count() / repeats};
}

}  // namespace outrider
