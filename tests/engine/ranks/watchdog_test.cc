#include "engine/ranks/watchdog.h"

#include <gtest/gtest.h>

namespace outrider {
namespace {

class TwoWatchedRanks : public testing::Test {
 protected:
  static constexpr int kLimitSeconds = 10;
  static constexpr std::chrono::seconds kLimit{kLimitSeconds};

  enum class Doing : uint8_t { kWorking, kWaiting, kPaused };

  void run_for(int seconds, Doing first, Doing second) {
    for (int i = 0; i < seconds; ++i) {
      watchdog.pass_time(std::chrono::seconds(1));
      beat(0, first);
      beat(1, second);
    }
  }

  Watchdog watchdog{2, kLimit, kLimit};

 private:
  void beat(int rank, Doing doing) {
    if (doing == Doing::kWorking) ++work_done_.at(rank);
    if (doing != Doing::kPaused) watchdog.hear_heartbeat(rank, work_done_.at(rank));
  }

  std::vector<uint64_t> work_done_ = {0, 0};
};

TEST_F(TwoWatchedRanks, MayLoadOrIdleForAnyTime) {
  run_for(100, Doing::kWaiting, Doing::kWaiting);
  EXPECT_FALSE(watchdog.is_stalled());
  watchdog.begin_step();
  EXPECT_FALSE(watchdog.is_stalled());
  watchdog.end_step();
  run_for(100, Doing::kWaiting, Doing::kWaiting);
  EXPECT_FALSE(watchdog.is_stalled());
  EXPECT_FALSE(watchdog.silence());
}

TEST_F(TwoWatchedRanks, StallOnlyOnceNeitherAdvances) {
  watchdog.begin_step();
  run_for(100, Doing::kWaiting, Doing::kWorking);
  run_for(kLimitSeconds - 1, Doing::kWaiting, Doing::kWaiting);
  watchdog.begin_step();  // launching is no progress
  EXPECT_FALSE(watchdog.is_stalled());
  run_for(1, Doing::kWaiting, Doing::kWaiting);
  EXPECT_TRUE(watchdog.is_stalled());
  EXPECT_FALSE(watchdog.silence());
}

TEST_F(TwoWatchedRanks, AdvanceByAnswersAloneOnAGpu) {
  watchdog.begin_step();
  for (int step = 0; step < 5; ++step) {
    watchdog.begin_step();
    run_for(kLimitSeconds - 1, Doing::kWaiting, Doing::kWaiting);
    EXPECT_FALSE(watchdog.is_stalled());
    watchdog.hear_answer(0);
    watchdog.hear_answer(1);
    watchdog.end_step();
  }
}

TEST_F(TwoWatchedRanks, ASilentOneExplainsAStall) {
  watchdog.begin_step();
  run_for(1, Doing::kWaiting, Doing::kWaiting);
  run_for(kLimitSeconds - 2, Doing::kWaiting, Doing::kPaused);
  EXPECT_FALSE(watchdog.silence());
  run_for(1, Doing::kWaiting, Doing::kPaused);
  EXPECT_EQ(watchdog.silence().value_or(Watchdog::Silence{.rank = -1}).rank, 1);
}

TEST_F(TwoWatchedRanks, MayStartSlowlyButNotNever) {
  run_for(599, Doing::kWaiting, Doing::kPaused);
  EXPECT_FALSE(watchdog.silence());
  EXPECT_FALSE(watchdog.cannot_connect());
  run_for(1, Doing::kWaiting, Doing::kPaused);
  EXPECT_EQ(watchdog.silence().value_or(Watchdog::Silence{.rank = -1}).rank, 1);
}

TEST_F(TwoWatchedRanks, MustConnectSoonAfterTheLastHasStarted) {
  run_for(200, Doing::kWaiting, Doing::kPaused);
  run_for(120, Doing::kWorking, Doing::kWorking);
  EXPECT_FALSE(watchdog.cannot_connect());
  run_for(1, Doing::kWorking, Doing::kWorking);
  EXPECT_TRUE(watchdog.cannot_connect());
  watchdog.hear_connected({});
  EXPECT_FALSE(watchdog.cannot_connect());
}

TEST_F(TwoWatchedRanks, GetTimeForSlowLinks) {
  watchdog.hear_connected(std::chrono::seconds(17));
  watchdog.begin_step();
  run_for(kLimitSeconds + 2 * 17 - 1, Doing::kWaiting, Doing::kWaiting);
  EXPECT_FALSE(watchdog.is_stalled());
  run_for(1, Doing::kWaiting, Doing::kWaiting);
  EXPECT_TRUE(watchdog.is_stalled());
}

TEST_F(TwoWatchedRanks, AreNotBlamedForAPauseOfTheWatcher) {
  watchdog.begin_step();
  watchdog.pass_time(std::chrono::hours(1));
  EXPECT_FALSE(watchdog.is_stalled());
  EXPECT_FALSE(watchdog.silence());
}

}  // namespace
}  // namespace outrider
