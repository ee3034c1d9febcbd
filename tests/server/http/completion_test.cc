// What a real engine cannot be made to do on cue. The Python tests cover the rest.

#include "server/http/api/completion.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>
#include <semaphore>

#include "server/http/api/limits.h"
#include "server/http/openai/completions.h"
#include "server/http/openai/errors.h"
#include "tests/server/byte_model.h"
#include "tests/server/fake_engine.h"

namespace outrider {
namespace {

using nlohmann::json;

class CompletionTest : public testing::Test {
 protected:
  void start(const std::string& body) {
    auto engine = std::make_unique<FakeEngine>();
    engine_ = engine.get();
    service_.open(byte_model(), std::move(engine));
    completion_->start(body);
  }

  HttpPart next_part() {
    while (true) {
      if (std::optional<HttpPart> part = completion_->next()) return *part;
      ensure(wakes_.try_acquire_for(kPatience), "the completion never woke its connection");
    }
  }

  static json first_event(const HttpPart& part) {
    const size_t begin = part.body.find('{');
    return json::parse(part.body.substr(begin, part.body.find('\n') - begin));
  }

  RequestService service_;
  FakeEngine* engine_ = nullptr;
  std::counting_semaphore<> wakes_{0};
  ApiContext context_{service_, UnknownFields()};
  std::shared_ptr<Completion> completion_ = std::make_shared<Completion>(
      context_, ApiEndpoint{"", read_text_completion, openai_error}, [this] { wakes_.release(); });
};

TEST_F(CompletionTest, EachTokenHasItsOrigin) {
  start(R"({"prompt": "p", "return_speculation": true})");
  engine_->emit(0, {.tokens = byte_tokens("ab"), .draft_tokens = 3, .accepted_tokens = 1});
  engine_->emit(0, {.tokens = byte_tokens("c\xC3"), .draft_tokens = 1, .accepted_tokens = 1});
  engine_->emit(0, {.tokens = byte_tokens("\xA9"), .finish = FinishReason::kLength});
  EXPECT_EQ(json::parse(next_part().body)["choices"][0]["speculation"]["tokens"], json::parse(R"([
      {"text": "a", "origin": "draft"}, {"text": "b", "origin": "correction"},
      {"text": "c", "origin": "draft"}, {"text": "", "origin": "target"},
      {"text": "é", "origin": "target"}])"));
}

TEST_F(CompletionTest, AFailureBeforeTheFirstTokenIsAStatus) {
  start(R"({"prompt": "p", "stream": true})");
  engine_->emit(0, {.error = Error(ErrorCode::kInternal, "the logits are NaN")});
  EXPECT_EQ(next_part().status, 500);
}

TEST_F(CompletionTest, ALaterFailureIsTheLastEventAndEndsTheOtherChoices) {
  start(R"({"prompt": "p", "stream": true, "n": 2})");
  engine_->emit(0, {.tokens = byte_tokens("a")});
  EXPECT_EQ(next_part().status, 200);
  engine_->emit(0, {.tokens = byte_tokens("b"), .error = Error(ErrorCode::kUnavailable, "gone")});
  EXPECT_TRUE(engine_->was_cancelled(1)) << "although the client has read nothing more";
  EXPECT_EQ(first_event(next_part())["choices"][0]["text"], "b");
  const HttpPart last = next_part();
  EXPECT_TRUE(last.is_last);
  EXPECT_EQ(first_event(last)["error"]["message"], "gone");
}

TEST_F(CompletionTest, ChoicesShareTheirPromptAndSeed) {
  start(R"({"prompt": ["p", "q"], "n": 2})");
  for (int index = 0; index < 4; ++index) {
    const Request& request = engine_->request(index);
    EXPECT_EQ(request.prompt, byte_tokens(index < 2 ? "p" : "q"));
    EXPECT_EQ(request.sampling.choice, index % 2);
  }
  EXPECT_EQ(engine_->request(0).sampling.seed, engine_->request(1).sampling.seed);
}

TEST_F(CompletionTest, ARequestIdIsTakenUntilEveryChoiceHasEnded) {
  start(R"({"prompt": "p", "stream": true, "n": 2, "request_id": "twin"})");
  engine_->emit(0, {.tokens = byte_tokens("a"), .finish = FinishReason::kLength});
  EXPECT_EQ(first_event(next_part())["choices"][0]["finish_reason"], "length");
  std::string refusal;
  const Ticket other = service_.generate(
      {.request_id = "twin", .prompts = {"p"}},
      [&](const ReplyChunk& chunk) { refusal = chunk.error ? chunk.error->what() : ""; });
  EXPECT_EQ(refusal, "request_id is already that of an open request");
}

TEST_F(CompletionTest, AWholeSeedMayBeWrittenAsAFraction) {
  start(R"({"prompt": "p", "seed": 5.0})");
  EXPECT_EQ(engine_->request(0).sampling.seed, 5);
}

TEST_F(CompletionTest, UnsentTokensAreBounded) {
  start(R"({"prompt": "p", "logprobs": 20})");
  const size_t tokens = kMaxUnsentTokens / 21 + 1;
  engine_->emit(
      0, {.tokens = std::vector<TokenId>(tokens, 'a'), .logprobs = std::vector<Logprobs>(tokens)});
  EXPECT_EQ(next_part().status, 400);
}

TEST_F(CompletionTest, UnreadTokensCountTowardsTheLimitOfBothPortsUntilTheyAreSent) {
  constexpr size_t kHeld = 1000;
  start(R"({"prompt": "p", "stream": true})");
  engine_->emit(0, {.tokens = std::vector<TokenId>(kHeld, 'a')});
  next_part();
  // Each of these other calls holds fewer tokens than this one.
  std::deque<UnreadReplies::Share> others;
  const auto hold_elsewhere = [&](size_t tokens) {
    for (; tokens > 0; tokens -= std::min(tokens, kHeld / 2)) {
      others.emplace_back(service_.unread_replies(), [](const Error&) { ADD_FAILURE(); })
          .add(std::min(tokens, kHeld / 2));
    }
  };
  EXPECT_FALSE(completion_->next());
  hold_elsewhere(kMaxUnreadTokens - kHeld + 1);
  engine_->emit(0, {.tokens = std::vector<TokenId>(kHeld, 'b')});
  EXPECT_TRUE(engine_->was_cancelled(0));
  EXPECT_TRUE(completion_->is_cut_off());
  EXPECT_EQ(first_event(next_part())["error"]["type"], "rate_limit_error");
}

TEST(ReplyBacklogTest, MergingKeepsEachChoicesOrderAndBoundsADelta) {
  constexpr int kChoices = 3;
  constexpr size_t kDeltaTokens = 8;
  std::mt19937 random(1);
  ReplyBacklog backlog(kChoices, kDeltaTokens);
  std::array<std::vector<TokenId>, kChoices> pushed;
  std::array<std::vector<TokenId>, kChoices> popped;
  size_t longest = 0;
  for (TokenId step = 0; step < 5000 || !backlog.empty(); ++step) {
    if (step < 5000 && (backlog.empty() || random() % 5 > 0)) {
      const int index = random() % kChoices;
      backlog.push({.index = index, .tokens = {step}});
      pushed[index].push_back(step);
      continue;
    }
    const ChoiceDelta delta = backlog.pop();
    popped[delta.index].insert(popped[delta.index].end(), delta.tokens.begin(), delta.tokens.end());
    longest = std::max(longest, delta.tokens.size());
  }
  EXPECT_EQ(popped, pushed);
  EXPECT_EQ(longest, kDeltaTokens);
  EXPECT_EQ(backlog.tokens(), 0);
}

}  // namespace
}  // namespace outrider
