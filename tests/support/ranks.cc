#include "tests/support/ranks.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "core/backend.h"
#include "core/cpu/device.h"
#include "core/error.h"
#include "distributed/rank_process.h"

namespace outrider {
namespace {

constexpr size_t kMaxReduceBytes = size_t{16} << 20;
constexpr const char* kRankMarker = "as-rank";

// Carries a GPU's collectives over the CPU communicator.
class StagedCommunicator final : public Communicator {
 public:
  StagedCommunicator(Device& device, Peers peers)
      : device_(device), inner_(make_communicator(host_, std::move(peers))) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }

  void all_gather(const void* part, void* gathered, size_t bytes) override {
    std::vector<std::byte> all(size() * bytes);
    device_.download(all.data() + rank() * bytes, part, bytes);
    inner_->all_gather(all.data() + rank() * bytes, all.data(), bytes);
    device_.upload(gathered, all.data(), all.size());
  }

  void all_reduce(const Matrix& values) override {
    std::vector<std::byte> bytes(values.bytes());
    device_.download(bytes.data(), values.data, bytes.size());
    inner_->all_reduce({bytes.data(), values.dtype, values.rows, values.cols});
    device_.upload(values.data, bytes.data(), bytes.size());
  }

 private:
  Device& device_;
  CpuDevice host_{1};
  std::unique_ptr<Communicator> inner_;
};

void run_rank_body(DeviceKind kind, Peers peers, bool staged, const RankBody& body) {
  const int rank = peers.rank;
  SCOPED_TRACE(concat("rank ", rank, " of ", peers.size()));
  try {
    const auto device = make_device({.kind = kind});
    const auto communicator = staged
                                  ? std::make_unique<StagedCommunicator>(*device, std::move(peers))
                                  : make_communicator(*device, std::move(peers), kMaxReduceBytes);
    body(*device, *communicator);
    device->synchronize();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
}

}  // namespace

void on_rank_threads(DeviceKind kind, int ranks, const RankBody& body) {
  const bool staged = kind == DeviceKind::kCuda && ranks > 1;
  std::vector<std::jthread> threads;
  for (Peers& peers : connect_local_ranks(ranks)) {
    threads.emplace_back(run_rank_body, kind, std::move(peers), staged, std::cref(body));
  }
}

void on_rank_processes(DeviceKind kind, int ranks, const RankBody& body) {
  const std::vector<std::string> arguments = testing::internal::GetArgvs();
  if (auto marker = std::ranges::find(arguments, kRankMarker); marker != arguments.end()) {
    run_rank_body(kind, join_ranks({marker + 1, arguments.end()}).peers, false, body);
    std::fflush(stdout);
    std::_Exit(testing::Test::HasFailure() ? 1 : 0);
  }
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const std::string filter = concat("--gtest_filter=", test.test_suite_name(), ".", test.name());
  const std::vector<int> gpus(kind == DeviceKind::kCuda ? ranks : 0, 0);
  for (RankProcess& process :
       spawn_ranks({"/proc/self/exe", filter, "--gtest_brief=1", kRankMarker},
                   connect_local_ranks(ranks), gpus)) {
    ASSERT_EQ(process.wait(std::chrono::minutes(2)), 0) << process.control().peer() << " failed";
  }
}

}  // namespace outrider
