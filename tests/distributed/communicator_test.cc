#include "distributed/communicator.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <cstring>

#include "core/buffer.h"
#include "core/cpu/device.h"
#include "core/hash.h"
#include "distributed/link_check.h"
#include "distributed/rank_process.h"
#include "tests/support/backends.h"
#include "tests/support/errors.h"
#include "tests/support/ranks.h"

namespace outrider {
namespace {

// Magnitudes far apart, so that another order of addition rounds differently.
std::vector<uint16_t> addends(int rank, int count) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) {
    const uint64_t bits = mix_bits(uint64_t{4} * i + rank);
    values[i] = rank < 2 && i % 2 == 0 ? (rank == 0 ? 0x1p30F : -0x1p30F) : signed_unit(bits);
  }
  std::vector<uint16_t> rounded(count);
  from_float(values, rounded.data(), DType::kBFloat16);
  return rounded;
}

std::vector<uint16_t> sum_in_rank_order(int ranks, int count) {
  std::vector<float> sum(count);
  std::vector<float> values(count);
  for (int rank = 0; rank < ranks; ++rank) {
    to_float(addends(rank, count).data(), DType::kBFloat16, values);
    for (int i = 0; i < count; ++i) sum[i] += values[i];
  }
  std::vector<uint16_t> rounded(count);
  from_float(sum, rounded.data(), DType::kBFloat16);
  return rounded;
}

void check_collectives(Device& device, Communicator& communicator) {
  const int rank = communicator.rank();
  const int ranks = communicator.size();
  for (const int count : {8, 4104, 400008}) {
    Buffer<uint16_t> values(device, count);
    const Buffer<uint16_t> gathered(device, static_cast<size_t>(ranks) * count);
    const auto enqueue = [&] {
      communicator.all_gather(values.data(), gathered.data(), count * sizeof(uint16_t));
      communicator.all_reduce({values.data(), DType::kBFloat16, 1, count});
    };
    std::vector<uint16_t> all;
    for (int other = 0; other < ranks; ++other) {
      for (const uint16_t value : addends(other, count)) all.push_back(value);
    }
    const auto graph = device.capture(enqueue);
    for (const bool replay : {false, true}) {
      values.upload(addends(rank, count));
      device.fill(gathered.data(), 0xFF, all.size() * sizeof(uint16_t));
      replay ? graph->replay() : enqueue();
      EXPECT_TRUE(gathered.download() == all) << count << " values, replay " << replay;
      EXPECT_TRUE(values.download() == sum_in_rank_order(ranks, count)) << count << " values";
    }
  }
}

class Collectives : public BackendTest {};

TEST_P(Collectives, AreExactOnOneRank) {
  check_collectives(device(), *make_communicator(device()));
}
TEST_P(Collectives, AreExactOnTwoRanks) { on_rank_processes(GetParam(), 2, check_collectives); }
TEST_P(Collectives, AreExactOnFourRanks) { on_rank_processes(GetParam(), 4, check_collectives); }

TEST_P(Collectives, PassTheFirstExchange) {
  on_rank_processes(GetParam(), 3, [](Device& device, Communicator& communicator) {
    for (const size_t bytes : {16, 1 << 20}) {
      EXPECT_GT(check_links(device, communicator, bytes, 2).seconds, 0);
    }
  });
}

OUTRIDER_ON_BOTH_BACKENDS(Collectives);

// A lone rank on the CPU, one of whose collectives flips a bit near the end of its result.
class FaultyLink final : public Communicator {
 public:
  explicit FaultyLink(bool in_gather) : in_gather_(in_gather) {}

  int rank() const override { return 0; }
  int size() const override { return 1; }
  void all_gather(const void* part, void* gathered, size_t bytes) override {
    std::memcpy(gathered, part, bytes);
    if (in_gather_) static_cast<uint8_t*>(gathered)[bytes - 2] ^= 1;
  }
  void all_reduce(const Matrix& values) override {
    if (!in_gather_) static_cast<uint8_t*>(values.data)[values.bytes() - 2] ^= 1;
  }

 private:
  bool in_gather_;
};

TEST(LinkCheck, FindsOneWrongBit) {
  CpuDevice device(1);
  for (const bool in_gather : {true, false}) {
    FaultyLink link(in_gather);
    EXPECT_THAT(error_of([&] { check_links(device, link, 4096, 1); }),
                testing::AllOf(testing::HasSubstr(in_gather ? "all-gather" : "all-reduce"),
                               testing::HasSubstr("NCCL_P2P_DISABLE")));
  }
}

TEST(RankProcess, GetsNcclsDefaultsUnlessTheUserHasSetThem) {
  // The first of a name is the one that counts.
  const auto has = [](const std::string& name, const std::string& value, int ranks_elsewhere) {
    std::vector<Peers> peers = connect_local_ranks(2 + ranks_elsewhere);
    peers.resize(2);
    const std::string script =
        concat("test \"$(grep -zm1 ^", name,
               "= /proc/$$/environ | tr -d '\\0' | cut -d= -f2)\" = '", value, "'");
    return spawn_ranks({"/bin/sh", "-c", script}, std::move(peers), {0, 1})[0].wait(
               std::chrono::minutes(1)) == 0;
  };
  for (const char* name : {"NCCL_SOCKET_IFNAME", "NCCL_GRAPH_REGISTER", "NCCL_RUNTIME_CONNECT"}) {
    if (std::getenv(name) != nullptr) GTEST_SKIP() << name << " is set";
  }
  EXPECT_TRUE(has("NCCL_SOCKET_IFNAME", "lo", 0));
  EXPECT_TRUE(has("NCCL_SOCKET_IFNAME", "", 2));
  EXPECT_TRUE(has("NCCL_RUNTIME_CONNECT", "0", 2));
  EXPECT_TRUE(has("NCCL_GRAPH_REGISTER", "0", 0));
  setenv("NCCL_GRAPH_REGISTER", "1", 1);
  EXPECT_TRUE(has("NCCL_GRAPH_REGISTER", "1", 0));
  unsetenv("NCCL_GRAPH_REGISTER");
}

TEST(CpuCommunicator, NamesALostPeer) {
  CpuDevice device(1);
  std::vector<Peers> peers = connect_local_ranks(2);
  const auto communicator = make_communicator(device, std::move(peers[0]));
  peers.clear();
  int values[2] = {};
  EXPECT_THAT(error_of([&] { communicator->all_gather(values, values, sizeof(int)); }),
              testing::HasSubstr("lost the connection to rank 1"));
}

}  // namespace
}  // namespace outrider
