#include "distributed/communicator.h"

#include "distributed/cpu/communicator.h"
#include "distributed/cuda/communicator.h"

namespace outrider {
namespace {

class LoneCommunicator final : public Communicator {
 public:
  explicit LoneCommunicator(Device& device) : device_(device) {}

  int rank() const override { return 0; }
  int size() const override { return 1; }
  void all_gather(const void* part, void* gathered, size_t bytes) override {
    if (part != gathered) device_.copy(gathered, part, bytes);
  }
  void all_reduce(const Matrix& /*values*/) override {}

 private:
  Device& device_;
};

}  // namespace

std::unique_ptr<Communicator> make_communicator(Device& device, Peers peers,
                                                [[maybe_unused]] size_t max_reduce_bytes) {
  if (peers.size() == 1) return std::make_unique<LoneCommunicator>(device);
#if OUTRIDER_WITH_CUDA
  if (device.kind() == DeviceKind::kCuda) {
    return make_cuda_communicator(device, peers, max_reduce_bytes);
  }
#endif
  return make_cpu_communicator(device, std::move(peers));
}

}  // namespace outrider
