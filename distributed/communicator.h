#pragma once

#include <cstddef>
#include <memory>

#include "core/device.h"
#include "core/matrix.h"
#include "distributed/socket.h"

namespace outrider {

// Collectives among the tensor-parallel ranks of one model. They enqueue on the rank's device and
// can be captured. Every rank must make the same calls, with the same sizes, in the same order.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // `gathered` [size(), bytes] receives every rank's `part` [bytes], bit for bit, in rank order.
  virtual void all_gather(const void* part, void* gathered, size_t bytes) = 0;

  // Replaces each value with its sum over the ranks: added in float32, in rank order, and rounded
  // once. So an element's bits depend neither on the size of the message nor on its place in it.
  virtual void all_reduce(const Matrix& values) = 0;
};

// NCCL on a GPU, the peers' sockets on the CPU. Returns once every rank has called it.
// `max_reduce_bytes` bounds the size of an all_reduce. Destroy graphs before their communicator.
std::unique_ptr<Communicator> make_communicator(Device& device, Peers peers = {},
                                                size_t max_reduce_bytes = 0);

}  // namespace outrider
