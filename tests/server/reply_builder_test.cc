#include "server/request/reply_builder.h"

#include <gmock/gmock.h>

#include <random>

#include "tests/server/byte_model.h"

namespace outrider {
namespace {

struct ReplyCase {
  std::vector<TokenId> tokens;
  std::vector<std::string> stops;
  int step_tokens = 1;  // all but the last are accepted drafts, and one more draft was rejected
  int min_tokens = 0;
  FinishReason finish = FinishReason::kLength;
};

struct JoinedReply {
  std::vector<std::string> pieces;
  std::string text;
  std::vector<TokenId> tokens;
  size_t logprobs = 0;
  Summary summary;
  Usage usage;
};

class ReplyBuilderTest : public testing::Test {
 protected:
  JoinedReply run(const ReplyCase& input) const {
    ReplyBuilder builder({.prompt = {1, 2, 3}, .sampling = {.min_tokens = input.min_tokens}},
                         input.stops, model_.tokenizer.get());
    JoinedReply reply;
    for (auto next = input.tokens.begin(); next != input.tokens.end();) {
      const int count = std::min<int>(input.step_tokens, input.tokens.end() - next);
      Output output{.tokens = {next, next + count},
                    .logprobs = std::vector<Logprobs>(count),
                    .draft_tokens = count,
                    .accepted_tokens = count - 1};
      next += count;
      if (next == input.tokens.end()) output.finish = input.finish;
      const ReplyChunk chunk = builder.push(output);
      reply.pieces.push_back(chunk.text);
      reply.text += chunk.text;
      reply.usage = chunk.usage;
      reply.tokens.insert(reply.tokens.end(), chunk.tokens.begin(), chunk.tokens.end());
      reply.logprobs += chunk.logprobs.size();
      if (chunk.summary) {
        reply.summary = *chunk.summary;
        return reply;
      }
    }
    ADD_FAILURE() << "the reply has no last chunk";
    return reply;
  }

  ServedModel model_ = byte_model();
};

TEST_F(ReplyBuilderTest, StopStringCutsTokensLogprobsAndUsage) {
  const JoinedReply reply =
      run({.tokens = byte_tokens("abcdefghSTOPijklmnop"), .stops = {"STOP"}, .step_tokens = 9});
  EXPECT_THAT(reply.pieces, testing::ElementsAre("abcdefgh", ""));
  EXPECT_EQ(reply.tokens, byte_tokens("abcdefghSTOP"));
  EXPECT_EQ(reply.logprobs, 12);
  EXPECT_EQ(reply.summary.finish, FinishReason::kStop);
  const Usage& usage = reply.usage;
  EXPECT_EQ(usage.prompt_tokens, 3);
  EXPECT_EQ(usage.completion_tokens, 12);
  EXPECT_EQ(usage.steps, 2);
  EXPECT_EQ(usage.draft_tokens, 9 + 3);
  EXPECT_EQ(usage.accepted_tokens, 8 + 3);
}

TEST_F(ReplyBuilderTest, StopStringInsideTheFirstToken) {
  const JoinedReply reply = run({.tokens = {kWordsToken, 'x'}, .stops = {"e t"}, .step_tokens = 9});
  EXPECT_EQ(reply.text, "on");
  EXPECT_THAT(reply.tokens, testing::ElementsAre(kWordsToken));
}

TEST_F(ReplyBuilderTest, PartialMatchIsHeldBackAndThenReleased) {
  const JoinedReply reply = run({.tokens = byte_tokens("aSTxST"), .stops = {"STOP"}});
  EXPECT_THAT(reply.pieces, testing::ElementsAre("a", "", "", "STx", "", "ST"));
  EXPECT_EQ(reply.summary.finish, FinishReason::kLength);
}

TEST_F(ReplyBuilderTest, StopTokenAndSpecialTokensAreNotInTheText) {
  const std::vector<TokenId> tokens = {'a', kTurnToken, 'b', '.'};
  const JoinedReply reply =
      run({.tokens = tokens, .stops = {"b."}, .step_tokens = 4, .finish = FinishReason::kStop});
  EXPECT_EQ(reply.text, "ab");
  EXPECT_EQ(reply.tokens, tokens);
}

TEST_F(ReplyBuilderTest, CharactersAreNeverSplit) {
  EXPECT_THAT(run({.tokens = byte_tokens("기\xF0\x9F")}).pieces,
              testing::ElementsAre("", "", "기", "", "\uFFFD"));
}

TEST_F(ReplyBuilderTest, MinTokensLetsAMultibyteStopStringThrough) {
  EXPECT_EQ(run({.tokens = byte_tokens("é1é2é3"), .stops = {"é"}, .min_tokens = 5}).text, "é1é2");
}

TEST_F(ReplyBuilderTest, AStopStringMaySpanMinTokensAndAShorterOne) {
  EXPECT_EQ(run({.tokens = byte_tokens("xabcdy"), .stops = {"abcd", "b"}, .min_tokens = 3}).text,
            "x");
}

// The reference is a plain search for the first occurrence that ends after min_tokens.
TEST_F(ReplyBuilderTest, RepliesEqualAPlainSearchAtEveryStepSize) {
  std::mt19937 random(7);
  const auto word = [&](size_t length) {
    std::string text;
    while (text.size() < length) text += "ab"[random() % 2];
    return text;
  };
  for (int trial = 0; trial < 400; ++trial) {
    const std::string text = word(24);
    const std::string stop = word(1 + random() % 6);
    const int min_tokens = static_cast<int>(random() % 16);
    const size_t found = text.find(stop, std::max<int>(0, min_tokens + 1 - std::ssize(stop)));
    const bool stops = found != std::string::npos;
    for (const int step_tokens : {1, 2, 5, 9}) {
      SCOPED_TRACE(concat(text, ' ', stop, ' ', min_tokens, ' ', step_tokens));
      const JoinedReply reply = run({byte_tokens(text), {stop}, step_tokens, min_tokens});
      ASSERT_EQ(reply.text, text.substr(0, found));
      ASSERT_EQ(reply.tokens, byte_tokens(stops ? text.substr(0, found + stop.size()) : text));
      ASSERT_EQ(reply.summary.finish, stops ? FinishReason::kStop : FinishReason::kLength);
    }
  }
}

}  // namespace
}  // namespace outrider
