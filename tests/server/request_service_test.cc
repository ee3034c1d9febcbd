#include "server/request/request_service.h"

#include <gmock/gmock.h>

#include <future>

#include "server/request/limits.h"
#include "tests/server/byte_model.h"
#include "tests/server/fake_engine.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

using testing::HasSubstr;

// A front end that keeps a request's last chunk.
class Caller {
 public:
  Caller(RequestService& service, GenerationRequest request)
      : ticket_(service.generate(std::move(request), [this](const ReplyChunk& chunk) {
          if (chunk.is_last()) promise_.set_value(chunk);
        })) {}

  const ReplyChunk& last_chunk() {
    ensure(last_.wait_for(kPatience) == std::future_status::ready, "the request never ended");
    return last_.get();
  }

  Error error() { return last_chunk().error.value_or(Error(ErrorCode::kInternal, "(no error)")); }
  Summary summary() { return last_chunk().summary.value_or(Summary{}); }

 private:
  std::promise<ReplyChunk> promise_;
  std::shared_future<ReplyChunk> last_ = promise_.get_future();
  Ticket ticket_;
};

class RequestServiceTest : public testing::Test {
 protected:
  void open(ServedModel model = byte_model()) {
    auto engine = std::make_unique<FakeEngine>();
    engine_ = engine.get();
    service_.open(std::move(model), std::move(engine));
  }

  Error refusal(GenerationRequest request) { return Caller(service_, std::move(request)).error(); }

  RequestService service_;
  FakeEngine* engine_ = nullptr;
};

TEST_F(RequestServiceTest, DrawsASeedAndReportsIt) {
  open();
  Caller first(service_, {.prompt = "a"});
  const Caller second(service_, {.prompt = "a"});
  engine_->emit(0, {.tokens = {'b'}, .finish = FinishReason::kLength});
  EXPECT_EQ(first.summary().seed, engine_->request(0).sampling.seed);
  EXPECT_NE(engine_->request(0).sampling.seed, engine_->request(1).sampling.seed);
}

TEST_F(RequestServiceTest, StopStringCancelsTheEngineAndLateOutputsAreDropped) {
  open();
  Caller caller(service_, {.prompt = "a", .stop = {"!"}});
  engine_->emit(0, {.tokens = byte_tokens("hi!x")});
  engine_->emit(0, {.tokens = byte_tokens("late"), .finish = FinishReason::kLength});
  EXPECT_EQ(caller.last_chunk().text, "hi");
  EXPECT_EQ(caller.summary().usage.completion_tokens, 3);
  EXPECT_TRUE(engine_->was_cancelled(0));
}

TEST_F(RequestServiceTest, RequestIdIsTakenOnlyWhileItsRequestIsOpen) {
  open();
  Caller first(service_, {.request_id = "x", .prompt = "a"});
  EXPECT_THAT(refusal({.request_id = "x", .prompt = "b"}).what(), HasSubstr("request_id"));
  EXPECT_THAT(refusal({.request_id = "x", .prompt = "b"}).what(), HasSubstr("request_id"));
  engine_->emit(0, {.tokens = {'b'}, .finish = FinishReason::kLength});
  EXPECT_EQ(first.last_chunk().text, "b");
  const Caller again(service_, {.request_id = "x", .prompt = "c"});
  EXPECT_EQ(engine_->request(1).prompt, byte_tokens("c"));
}

TEST_F(RequestServiceTest, APredictionReachesTheEngineAsTokens) {
  open();
  const Caller caller(service_, {.prompt = "a", .prediction = "bc"});
  EXPECT_EQ(engine_->request(0).prediction, byte_tokens("bc"));
}

TEST_F(RequestServiceTest, RefusalsNameTheField) {
  open();
  const std::pair<GenerationRequest, const char*> cases[] = {
      {{}, "prompt or tokens"},
      {{.prompt = Chat{{"user", "hi"}}}, "chat is not supported"},
      {{.prompt = "a", .prediction = std::string(kMaxTextBytes + 1, 'b')}, "prediction has"},
      {{.prompt = std::string(kMaxTextBytes + 1, 'a')}, "prompt has 8388609 bytes"},
      {{.request_id = std::string(kMaxRequestIdBytes + 1, 'a'), .prompt = "a"}, "request_id has"},
      {{.prompt = "a", .stop = {""}}, "stop holds an empty string"},
      {{.prompt = "a", .stop = std::vector<std::string>(kMaxStopStrings + 1, "a")}, "stop has 65"},
      {{.prompt = "a", .stop = {std::string(kMaxStopStringBytes + 1, 'a')}}, "stop has 1025"},
  };
  for (const auto& [request, expected] : cases) {
    const Error error = refusal(request);
    EXPECT_EQ(error.code(), ErrorCode::kInvalidArgument);
    EXPECT_THAT(error.what(), HasSubstr(expected));
  }
  EXPECT_TRUE(service_.wait_until_idle({}));
}

TEST_F(RequestServiceTest, WithoutATokenizerOnlyIdsWork) {
  open({});
  EXPECT_THAT(refusal({.prompt = "a"}).what(), HasSubstr("prompt needs a tokenizer"));
  EXPECT_THAT(refusal({.prompt = byte_tokens("a"), .stop = {"b"}}).what(), HasSubstr("stop needs"));
  EXPECT_THAT(error_of([&] { detokenize({}, service_.model()); }), HasSubstr("tokenizer.json"));
  Caller caller(service_, {.prompt = byte_tokens("a")});
  engine_->emit(0, {.tokens = {'b'}, .finish = FinishReason::kLength});
  EXPECT_EQ(caller.last_chunk().tokens, byte_tokens("b"));
  EXPECT_EQ(caller.last_chunk().text, "");
}

TEST_F(RequestServiceTest, ClosingRefusesNewRequestsAndLetsOpenOnesFinish) {
  EXPECT_THAT(refusal({.prompt = "a"}).what(), HasSubstr("starting"));
  open();
  {
    Caller finishing(service_, {.prompt = "a"});
    Caller endless(service_, {.prompt = "a"});
    service_.close("closing time");
    EXPECT_EQ(refusal({.prompt = "a"}).code(), ErrorCode::kUnavailable);
    engine_->emit(0, {.tokens = {'b'}, .finish = FinishReason::kLength});
    EXPECT_EQ(finishing.last_chunk().text, "b");
    EXPECT_FALSE(service_.wait_until_idle({}));
    service_.abort_all(Error(ErrorCode::kUnavailable, "out of time"));
    EXPECT_STREQ(endless.error().what(), "out of time");
    EXPECT_TRUE(engine_->was_cancelled(1));
  }
  EXPECT_TRUE(service_.wait_until_idle({}));
}

TEST_F(RequestServiceTest, AHugeTextHoldsUpOnlyOtherHugeTexts) {
  open();
  std::promise<void> release;
  const size_t huge_bytes = size_t{1} << 20;
  service_.text_workers().run(huge_bytes, [held = release.get_future().share()] { held.wait(); });
  const Caller huge(service_, {.prompt = std::string(huge_bytes, '\n')});
  const Caller ordinary(service_, {.prompt = std::string(10000, 'a')});
  EXPECT_EQ(engine_->request(0).prompt.size(), 10000);
  EXPECT_THAT(error_of([&] { service_.text_workers().run(size_t{255} << 20, [] {}); }),
              HasSubstr("too much text is waiting"));
  release.set_value();
  EXPECT_EQ(engine_->request(1).prompt.size(), huge_bytes);
}

}  // namespace
}  // namespace outrider
