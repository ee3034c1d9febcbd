#pragma once

#include "distributed/communicator.h"

namespace outrider {

// Rank 0 of several, with no peers, to time one shard on one GPU. Its results are wrong. Local
// copies take the place of a collective, so kernels overlap across it no more than they really do.
class LoneRank final : public Communicator {
 public:
  LoneRank(Device& device, int ranks, size_t max_reduce_bytes)
      : device_(device), ranks_(ranks), scratch_(device.allocate(max_reduce_bytes)) {}

  int collectives() const { return collectives_; }

  int rank() const override { return 0; }
  int size() const override { return ranks_; }

  void all_gather(const void* part, void* gathered, size_t bytes) override {
    ++collectives_;
    for (int rank = 0; rank < ranks_; ++rank) {
      device_.copy(static_cast<std::byte*>(gathered) + rank * bytes, part, bytes);
    }
  }

  void all_reduce(const Matrix& values) override {
    ++collectives_;
    device_.copy(scratch_.get(), values.data, values.bytes());
  }

 private:
  Device& device_;
  int ranks_;
  Memory scratch_;
  int collectives_ = 0;
};

}  // namespace outrider
