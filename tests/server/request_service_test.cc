#include "server/request/request_service.h"

#include <gmock/gmock.h>

#include <future>
#include <sstream>

#include "server/request/limits.h"
#include "tests/server/byte_model.h"
#include "tests/server/fake_engine.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

using testing::HasSubstr;

constexpr size_t kHugeBytes = size_t{1} << 20;

ServedModel with_long_context() {
  ServedModel model = byte_model();
  model.config.max_model_len = 2 * kHugeBytes;
  return model;
}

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

  // The value on the line that starts with outrider:`name` and holds `label`, or -1 without one.
  double metric(const std::string& name, const std::string& label = "") {
    std::istringstream text(service_.metrics().render());
    for (std::string line; std::getline(text, line);) {
      if (line.substr(0, line.find_first_of("{ ")) != "outrider:" + name) continue;
      if (line.find(label) != std::string::npos) return std::stod(line.substr(line.rfind(' ')));
    }
    return -1;
  }

  RequestService service_;
  FakeEngine* engine_ = nullptr;
};

TEST_F(RequestServiceTest, ADrainWaitsForChoicesThatAreBeingPrepared) {
  open(with_long_context());
  std::promise<void> release;
  service_.text_workers().run(kHugeBytes, [held = release.get_future().share()] { held.wait(); });
  const Ticket ticket = service_.generate({.prompts = {std::string(kHugeBytes, 'a')}, .choices = 2},
                                          [](const ReplyChunk&) {});
  service_.close("the server is stopping");
  EXPECT_FALSE(service_.wait_until_idle({}));
  release.set_value();
  EXPECT_EQ(engine_->request(1).sampling.choice, 1);
}

TEST_F(RequestServiceTest, ChoicesThatAreRefusedCountOnce) {
  open();
  std::vector<std::string> errors;
  service_.generate({.prompts = {"a", std::vector{kByteModelVocabSize}}, .choices = 3},
                    [&](const ReplyChunk& chunk) {
                      errors.emplace_back(chunk.error ? chunk.error->what() : "");
                    });
  EXPECT_THAT(errors, testing::ElementsAre(HasSubstr("prompt[1]: token id 259")));
  EXPECT_EQ(metric("request_refused_total", "invalid"), 1);
  EXPECT_EQ(metric("request_success_total", "abort"), 0);
}

TEST_F(RequestServiceTest, DrawsASeedAndReportsIt) {
  open();
  Caller first(service_, {.prompts = {"a"}});
  const Caller second(service_, {.prompts = {"a"}});
  engine_->emit(0, {.tokens = {'b'}, .finish = FinishReason::kLength});
  EXPECT_EQ(first.summary().seed, engine_->request(0).sampling.seed);
  EXPECT_NE(engine_->request(0).sampling.seed, engine_->request(1).sampling.seed);
}

TEST_F(RequestServiceTest, StopStringCancelsTheEngineAndLateOutputsAreDropped) {
  open();
  Caller caller(service_, {.prompts = {"a"}, .stop = {"!"}});
  engine_->emit(0, {.tokens = byte_tokens("hi!x")});
  engine_->emit(0, {.tokens = byte_tokens("late"), .finish = FinishReason::kLength});
  EXPECT_EQ(caller.last_chunk().text, "hi");
  EXPECT_EQ(caller.last_chunk().usage.completion_tokens, 3);
  EXPECT_TRUE(engine_->was_cancelled(0));
}

TEST_F(RequestServiceTest, RequestIdIsTakenOnlyWhileItsRequestIsOpen) {
  open();
  Caller first(service_, {.request_id = "x", .prompts = {"a"}});
  EXPECT_THAT(refusal({.request_id = "x", .prompts = {"b"}}).what(), HasSubstr("request_id"));
  EXPECT_THAT(refusal({.request_id = "x", .prompts = {"b"}}).what(), HasSubstr("request_id"));
  engine_->emit(0, {.tokens = {'b'}, .finish = FinishReason::kLength});
  EXPECT_EQ(first.last_chunk().text, "b");
  const Caller again(service_, {.request_id = "x", .prompts = {"c"}});
  EXPECT_EQ(engine_->request(1).prompt, byte_tokens("c"));
}

TEST_F(RequestServiceTest, APredictionReachesTheEngineAsTokens) {
  open();
  const Caller caller(service_, {.prompts = {"a"}, .prediction = "bc"});
  EXPECT_EQ(engine_->request(0).prediction, byte_tokens("bc"));
}

TEST_F(RequestServiceTest, RefusalsNameTheField) {
  open();
  const std::pair<GenerationRequest, const char*> cases[] = {
      {{}, "prompt or tokens"},
      {{.prompts = {Chat{{"user", "hi"}}}}, "chat is not supported"},
      {{.prompts = {"a"}, .prediction = std::string(kMaxTextBytes + 1, 'b')}, "prediction has"},
      {{.prompts = {std::string(kMaxTextBytes + 1, 'a')}}, "prompt has 8388609 bytes"},
      {{.request_id = std::string(kMaxRequestIdBytes + 1, 'a'), .prompts = {"a"}},
       "request_id has"},
      {{.prompts = {"a"}, .stop = {""}}, "stop holds an empty string"},
      {{.prompts = {"a"}, .stop = std::vector<std::string>(kMaxStopStrings + 1, "a")},
       "stop has 65"},
      {{.prompts = {"a"}, .stop = {std::string(kMaxStopStringBytes + 1, 'a')}}, "stop has 1025"},
  };
  for (const auto& [request, expected] : cases) {
    const Error error = refusal(request);
    EXPECT_EQ(error.code(), ErrorCode::kInvalidArgument);
    EXPECT_THAT(error.what(), HasSubstr(expected));
  }
  EXPECT_TRUE(service_.wait_until_idle({}));
}

TEST_F(RequestServiceTest, WithoutATokenizerOnlyIdsWork) {
  open({.config = byte_model().config});
  EXPECT_THAT(refusal({.prompts = {"a"}}).what(), HasSubstr("prompt needs a tokenizer"));
  EXPECT_THAT(refusal({.prompts = {byte_tokens("a")}, .stop = {"b"}}).what(),
              HasSubstr("stop needs"));
  EXPECT_THAT(error_of([&] { detokenize({}, service_.model()); }), HasSubstr("tokenizer.json"));
  Caller caller(service_, {.prompts = {byte_tokens("a")}});
  engine_->emit(0, {.tokens = {'b'}, .finish = FinishReason::kLength});
  EXPECT_EQ(caller.last_chunk().tokens, byte_tokens("b"));
  EXPECT_EQ(caller.last_chunk().text, "");
}

TEST_F(RequestServiceTest, ClosingRefusesNewRequestsAndLetsOpenOnesFinish) {
  EXPECT_THAT(refusal({.prompts = {"a"}}).what(), HasSubstr("starting"));
  open();
  {
    Caller finishing(service_, {.prompts = {"a"}});
    Caller endless(service_, {.prompts = {"a"}});
    service_.close("closing time");
    EXPECT_EQ(refusal({.prompts = {"a"}}).code(), ErrorCode::kUnavailable);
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
  open(with_long_context());
  std::promise<void> release;
  service_.text_workers().run(kHugeBytes, [held = release.get_future().share()] { held.wait(); });
  const Caller huge(service_, {.prompts = {std::string(kHugeBytes, '\n')}});
  const Caller ordinary(service_, {.prompts = {std::string(10000, 'a')}});
  EXPECT_EQ(engine_->request(0).prompt.size(), 10000);
  EXPECT_THAT(error_of([&] { service_.text_workers().run(size_t{255} << 20, [] {}); }),
              HasSubstr("too much text is waiting"));
  release.set_value();
  EXPECT_EQ(engine_->request(1).prompt.size(), kHugeBytes);
}

TEST_F(RequestServiceTest, ASinkMayOwnAnotherTicket) {
  open();
  auto other = std::make_shared<Caller>(service_, GenerationRequest{.prompts = {"a"}});
  // Refused, so that the engine holds no reference and the sink dies with its own ticket.
  Ticket ticket = service_.generate({}, [owned = std::move(other)](const ReplyChunk&) {});
  ticket = {};
  EXPECT_TRUE(engine_->was_cancelled(0));
  EXPECT_TRUE(service_.wait_until_idle({}));
}

TEST_F(RequestServiceTest, MetricsFollowTheServersPhases) {
  refusal({.prompts = {"a"}});
  EXPECT_EQ(metric("ready"), 0);
  EXPECT_EQ(metric("num_requests_running"), -1);
  open();
  EXPECT_EQ(metric("ready"), 1);
  EXPECT_EQ(metric("request_refused_total", "unavailable"), 1);
  service_.close("closing time");
  EXPECT_EQ(metric("ready"), 0);
  EXPECT_EQ(metric("num_requests_running"), 3);
}

TEST_F(RequestServiceTest, MetricsShowTheEnginesLoadAndSteps) {
  open();
  service_.metrics().observe_step({.seconds = 0.25, .decoding_sequences = 2});
  service_.metrics().observe_step({.seconds = 2, .decoding_sequences = 2, .prefill_tokens = 9});
  EXPECT_EQ(metric("step_time_seconds_sum", "decode"), 0.25);
  EXPECT_EQ(metric("step_time_seconds_sum", "prefill"), 2);
  EXPECT_EQ(metric("num_requests_waiting"), 2);
  EXPECT_EQ(metric("kv_cache_usage_perc"), 160.0 / 4096);
  EXPECT_EQ(metric("num_preemptions_total"), 1);
  EXPECT_EQ(metric("prefix_cache_queries_total"), 900);
  EXPECT_EQ(metric("prefix_cache_hits_total"), 640);
  EXPECT_EQ(metric("spec_decode_draft_length"), 5);
}

TEST_F(RequestServiceTest, MetricsCountTokensAndDraftsUpToAStopString) {
  ServedModel model = byte_model();
  model.config.speculation.max_drafts = 3;
  open(std::move(model));
  Caller caller(service_, {.prompts = {"hi you"}, .stop = {"!"}});
  engine_->emit(0, {.tokens = byte_tokens("a")});
  engine_->emit(0, {.tokens = byte_tokens("bc"), .draft_tokens = 3, .accepted_tokens = 1});
  engine_->emit(0, {.tokens = byte_tokens("d!ef"), .draft_tokens = 3, .accepted_tokens = 3});
  caller.last_chunk();
  const std::pair<const char*, double> expected[] = {
      {"prompt_tokens_total", 6},
      {"request_prompt_tokens_sum", 6},
      {"generation_tokens_total", 5},
      {"spec_decode_num_drafts_total", 2},
      {"spec_decode_num_draft_tokens_total", 5},
      {"spec_decode_num_accepted_tokens_total", 3},
      {"time_to_first_token_seconds_count", 1},
      {"inter_token_latency_seconds_count", 2},
      {"e2e_request_latency_seconds_count", 1},
  };
  for (const auto& [name, value] : expected) EXPECT_EQ(metric(name), value) << name;
  for (const int position : {0, 1, 2}) {
    const std::string label = concat("position=\"", position);
    EXPECT_EQ(metric("spec_decode_num_accepted_tokens_per_pos_total", label), 2 - position);
  }
  EXPECT_NEAR(metric("request_time_per_output_token_seconds_sum") * 4,
              metric("inter_token_latency_seconds_sum"), 1e-9);
}

TEST_F(RequestServiceTest, MetricsCountEachRequestOnceByHowItEnded) {
  open();
  {
    Caller stopped(service_, {.prompts = {"a"}});
    Caller cut(service_, {.prompts = {"a"}});
    Caller failed(service_, {.prompts = {"a"}});
    const Caller cancelled(service_, {.prompts = {"a"}});
    engine_->emit(0, {.tokens = {kEndToken}, .finish = FinishReason::kStop});
    engine_->emit(1, {.tokens = {'b'}, .finish = FinishReason::kLength});
    engine_->emit(2, {.error = Error(ErrorCode::kUnavailable, "rank 1 died")});
    for (Caller* caller : {&stopped, &cut, &failed}) caller->last_chunk();
  }
  refusal({});
  engine_->refuse_with(Error(ErrorCode::kResourceExhausted, "the queue is full"));
  refusal({.prompts = {"a"}});
  for (const char* reason : {"stop", "length", "error", "abort"}) {
    EXPECT_EQ(metric("request_success_total", reason), 1) << reason;
  }
  EXPECT_EQ(metric("request_refused_total", "invalid"), 1);
  EXPECT_EQ(metric("request_refused_total", "overloaded"), 1);
  EXPECT_EQ(metric("request_refused_total", "unavailable"), 0);
}

}  // namespace
}  // namespace outrider
