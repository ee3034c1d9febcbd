#include "core/device.h"

#include <gmock/gmock.h>

#include <numeric>

#include "core/buffer.h"
#include "core/cpu/device.h"
#include "tests/support/backends.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

class Devices : public BackendTest {};

TEST_P(Devices, AGraphRunsOnlyWhenReplayedAndReadsFreshMemory) {
  Buffer<int> source(device(), std::vector{1, 2});
  const Buffer<int> copy(device(), 2);
  const auto graph = device().capture([&] { device().copy(copy.data(), source.data(), 8); });
  EXPECT_EQ(copy.download(), std::vector({0, 0}));
  source.upload(std::vector{3, 4});
  graph->replay();
  EXPECT_EQ(copy.download(), std::vector({3, 4}));
}

TEST_P(Devices, AnUploadsSourceMayBeReusedAtOnce) {
  std::vector<int> expected(7'000'001);  // several laps of the staging ring
  std::iota(expected.begin(), expected.end(), 0);
  Buffer<int> buffer(device(), expected.size());
  for (size_t done = 0, size = 1; done < expected.size(); done += size, size *= 3) {
    size = std::min(size, expected.size() - done);
    std::vector<int> part(expected.data() + done, expected.data() + done + size);
    buffer.upload(part, done);
    part.assign(size, -1);
  }
  EXPECT_TRUE(buffer.download() == expected);
}

TEST_P(Devices, TooLargeAnAllocationSaysSo) {
  EXPECT_THAT(error_of([&] { device().allocate(size_t{1} << 50); }), testing::HasSubstr("out of"));
}

OUTRIDER_ON_BOTH_BACKENDS(Devices);

TEST(CpuDevice, RefusesUnderCaptureWhatCudaWould) {
  CpuDevice device(1);
  Buffer<int> buffer(device, 1);
  EXPECT_THROW(device.capture([&] { device.allocate(4); }), Error);
  EXPECT_THROW(device.capture([&] { buffer.upload(std::vector{1}); }), Error);
  EXPECT_THROW(device.capture([&] { buffer.download(); }), Error);
}

TEST(ThreadPool, RunsEveryIndexOnce) {
  ThreadPool pool(4);
  for (int round = 0; round < 2000; ++round) {
    std::vector<int> runs(round % 37);
    pool.parallel_for(round % 37, [&](int index) { ++runs[index]; });
    ASSERT_EQ(runs, std::vector(round % 37, 1));
  }
}

}  // namespace
}  // namespace outrider
