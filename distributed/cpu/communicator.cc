#include "distributed/cpu/communicator.h"

#include <poll.h>

#include <cstring>

#include "core/cpu/device.h"

namespace outrider {
namespace {

class CpuCommunicator final : public Communicator {
 public:
  CpuCommunicator(CpuDevice& device, Peers peers) : device_(device), peers_(std::move(peers)) {}

  int rank() const override { return peers_.rank; }
  int size() const override { return peers_.size(); }

  void all_gather(const void* part, void* gathered, size_t bytes) override {
    device_.enqueue([=, this] { exchange(part, gathered, bytes); });
  }

  void all_reduce(const Matrix& values) override {
    device_.enqueue([=, this] {
      parts_.resize(size() * values.bytes());
      exchange(values.data, parts_.data(), values.bytes());
      sum_.resize(values.size());
      addend_.resize(values.size());
      to_float(parts_.data(), values.dtype, sum_);
      for (int other = 1; other < size(); ++other) {
        to_float(parts_.data() + other * values.bytes(), values.dtype, addend_);
        for (size_t i = 0; i < sum_.size(); ++i) sum_[i] += addend_[i];
      }
      from_float(sum_, values.data, values.dtype);
    });
  }

 private:
  // Sends and receives together: ranks that all sent first would block on full sockets.
  void exchange(const void* part, void* gathered, size_t bytes) {
    auto* slots = static_cast<std::byte*>(gathered);
    std::memmove(slots + rank() * bytes, part, bytes);
    std::vector<std::span<const std::byte>> unsent(size(), {slots + rank() * bytes, bytes});
    std::vector<std::span<std::byte>> unreceived;
    unreceived.reserve(size());
    for (int other = 0; other < size(); ++other) {
      unreceived.emplace_back(slots + other * bytes, bytes);
    }
    std::vector<pollfd> pending;
    do {
      pending.clear();
      for (int other = 0; other < size(); ++other) {
        if (other == rank()) continue;
        Socket& socket = peers_.sockets[other];
        unsent[other] = unsent[other].subspan(socket.send_some(unsent[other]));
        unreceived[other] = unreceived[other].subspan(socket.receive_some(unreceived[other]));
        const int events =
            (unsent[other].empty() ? 0 : POLLOUT) | (unreceived[other].empty() ? 0 : POLLIN);
        if (events != 0) pending.push_back({socket.descriptor(), static_cast<short>(events)});
      }
      if (!pending.empty()) poll(pending.data(), pending.size(), -1);
    } while (!pending.empty());
  }

  CpuDevice& device_;
  Peers peers_;
  std::vector<std::byte> parts_;
  std::vector<float> sum_;
  std::vector<float> addend_;
};

}  // namespace

std::unique_ptr<Communicator> make_cpu_communicator(Device& device, Peers peers) {
  return std::make_unique<CpuCommunicator>(as_cpu(device), std::move(peers));
}

}  // namespace outrider
