#include "server/text/stop_matcher.h"

#include <gmock/gmock.h>

#include <array>
#include <random>

#include "server/text/utf8.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

// The text that may have been emitted once `text` has been pushed, by brute force.
std::pair<std::string, bool> safe_text(const std::string& text,
                                       const std::vector<std::string>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    size_t longest = 0;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop)) longest = std::max(longest, stop.size());
    }
    if (longest > 0) return {text.substr(0, end - longest), true};
  }
  for (size_t begin = 0; begin < text.size(); ++begin) {
    for (const std::string& stop : stops) {
      if (stop.starts_with(text.substr(begin))) return {text.substr(0, begin), false};
    }
  }
  return {text, false};
}

TEST(StopMatcher, HoldsBackAPartialMatchAndDropsTheStop) {
  StopMatcher matcher({"STOP"});
  EXPECT_EQ(matcher.push("a ST"), "a ");
  EXPECT_EQ(matcher.push("AR S"), "STAR ");
  EXPECT_FALSE(matcher.stopped());
  EXPECT_EQ(matcher.push("TOP more"), "");
  EXPECT_TRUE(matcher.stopped());
  EXPECT_EQ(matcher.push("again"), "");
  EXPECT_EQ(matcher.flush(), "");
}

TEST(StopMatcher, RefusesEmptyAndBrokenStops) {
  EXPECT_THAT(error_of([] { const StopMatcher matcher({"a", ""}); }), testing::HasSubstr("empty"));
  EXPECT_THAT(error_of([] { const StopMatcher matcher({"\xA9"}); }), testing::HasSubstr("UTF-8"));
}

TEST(StopMatcher, EqualsBruteForceHoweverTheTextIsCut) {
  std::mt19937 random(1);
  const auto characters = [&](size_t count) {
    constexpr std::array kAlphabet = {"a", "a", "b", "é", "è"};  // the last two share a first byte
    std::string text;
    while (count-- > 0) text += kAlphabet[random() % kAlphabet.size()];
    return text;
  };
  int stopped_runs = 0;
  for (int run = 0; run < 3000; ++run) {
    std::vector<std::string> stops(random() % 4);
    for (std::string& stop : stops) stop = characters(1 + random() % 6);
    StopMatcher matcher(stops);
    std::string pushed;
    std::string emitted;
    for (int push = 0; push < 10; ++push) {
      const std::string text = characters(random() % 5);
      pushed += text;
      emitted += matcher.push(text);
      require_utf8(emitted, "the emitted text");
      ASSERT_EQ(std::pair(emitted, matcher.stopped()), safe_text(pushed, stops)) << "run " << run;
    }
    ASSERT_EQ(matcher.flush(), matcher.stopped() ? "" : pushed.substr(emitted.size()));
    stopped_runs += matcher.stopped();
  }
  EXPECT_THAT(stopped_runs, testing::AllOf(testing::Gt(500), testing::Lt(2500)));
}

TEST(StopMatcher, FollowsALongNearMatchByteByByte) {
  constexpr size_t kHeld = 1 << 19;
  StopMatcher matcher({std::string(kHeld, 'a') + "b"});
  size_t emitted = 0;
  for (size_t i = 0; i < 3 * kHeld; ++i) emitted += matcher.push("a").size();
  EXPECT_EQ(emitted, 2 * kHeld);
  EXPECT_EQ(matcher.push("b"), "");
  EXPECT_TRUE(matcher.stopped());
}

}  // namespace
}  // namespace outrider
