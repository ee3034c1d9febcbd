#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <grpcpp/create_channel.h>

#include <future>
#include <sstream>

#include "core/address.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "outrider/v1/generation.grpc.pb.h"
#include "server/commands/client.h"
#include "server/commands/command_line.h"
#include "server/config/config.h"
#include "server/grpc/grpc_server.h"
#include "server/request/unread_replies.h"
#include "tests/server/byte_model.h"
#include "tests/server/fake_engine.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

template <class Message>
Message parse_message(const std::string& text) {
  Message message;
  ensure(google::protobuf::TextFormat::ParseFromString(text, &message), "bad message: ", text);
  return message;
}

template <class Message>
void expect_message(const Message& actual, const std::string& expected) {
  EXPECT_EQ(actual.DebugString(), parse_message<Message>(expected).DebugString());
}

// One Generate call, from the client's side.
struct GenerateCall {
  GenerateCall(v1::Generation::Stub& stub, const std::string& request,
               std::chrono::milliseconds timeout = kPatience) {
    context.set_deadline(std::chrono::system_clock::now() + timeout);
    reader = stub.Generate(&context, parse_message<v1::GenerateRequest>(request));
  }

  grpc::Status finish() {
    for (v1::GenerateResponse next; reader->Read(&next);) responses.push_back(next);
    return reader->Finish();
  }

  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReader<v1::GenerateResponse>> reader;
  std::vector<v1::GenerateResponse> responses;
};

class GrpcTest : public testing::Test {
 protected:
  void open() {
    auto engine = std::make_unique<FakeEngine>();
    engine_ = engine.get();
    service_.open(byte_model(), std::move(engine));
    server_.set_serving(true);
  }

  static std::shared_ptr<grpc::Channel> connect(const std::string& address) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);  // keeps the flow-control window small
    return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
  }

  RequestService service_;
  GrpcServer server_{service_, "127.0.0.1", 0};
  FakeEngine* engine_ = nullptr;
  std::string address_ = address_of("127.0.0.1", server_.port());
  std::shared_ptr<grpc::Channel> channel_ = connect(address_);
  std::unique_ptr<v1::Generation::Stub> stub_ = v1::Generation::NewStub(channel_);
};

TEST_F(GrpcTest, EveryRequestFieldReachesTheEngine) {
  open();
  const GenerateCall call(*stub_, R"(
      tokens { ids: [4, 5] } logprobs: 0 speculation { max_draft_tokens: 0 }
      stopping { max_tokens: 9 min_tokens: 2 stop_token_ids: 8 ignore_eos: true }
      sampling { temperature: 0 top_k: 3 top_p: 0.5 min_p: 0.25 seed: 0 repetition_penalty: 1.5
                 presence_penalty: 0.75 frequency_penalty: -1
                 logit_bias: [{key: 7 value: 2}, {key: 6 value: -3}] })");
  const Request& request = engine_->request(0);
  EXPECT_THAT(request.prompt, ElementsAre(4, 5));
  EXPECT_EQ(request.max_tokens, 9);
  EXPECT_EQ(request.max_draft_tokens, 0);
  using testing::FieldsAre;
  EXPECT_THAT(request.sampling,
              FieldsAre(0, 3, 0.5, 0.25, 1.5, 0.75, -1, /*seed=*/0, /*choice=*/0,
                        ElementsAre(FieldsAre(6, -3), FieldsAre(7, 2)), /*min_tokens=*/2,
                        /*stop_token_ids=*/ElementsAre(8), /*logprobs=*/0, testing::IsEmpty(),
                        testing::IsEmpty()));
}

TEST_F(GrpcTest, TheLastResponseHasTheSummary) {
  open();
  GenerateCall call(*stub_, "prompt: 'abc' sampling { seed: 11 }");
  EXPECT_EQ(engine_->request(0).sampling.logprobs, std::nullopt);
  engine_->emit(0, {.tokens = {'x', kEndToken},
                    .logprobs = {{{'x', -1}, {{'y', -0.5}}}, {{kEndToken, -2}}},
                    .draft_tokens = 4,
                    .accepted_tokens = 1,
                    .finish = FinishReason::kStop});
  ASSERT_TRUE(call.finish().ok());
  ASSERT_EQ(call.responses.size(), 1);
  expect_message(call.responses[0], R"(
      text: 'x' token_ids: [120, 256] finish_reason: FINISH_REASON_STOP seed: 11
      logprobs { token_id: 120 logprob: -1 top { token_id: 121 logprob: -0.5 } }
      logprobs { token_id: 256 logprob: -2 }
      usage { prompt_tokens: 3 completion_tokens: 2 steps: 1 draft_tokens: 4 accepted_tokens: 1 })");
}

TEST_F(GrpcTest, AClientThatDoesNotReadHoldsUpNobodyAndLosesNothing) {
  open();
  GenerateCall stalled(*stub_, "prompt: 'a'");
  // More than one message could hold, and far more than flow control lets through.
  constexpr int kSteps = 30000;
  Logprobs logprobs;
  std::ranges::fill(logprobs.top, TokenLogprob{200, -1});
  std::string expected;
  for (int step = 0; step < kSteps; ++step) {
    expected += static_cast<char>('a' + step % 26);
    engine_->emit(0, {.tokens = {expected.back()}, .logprobs = {logprobs}});
  }
  for (RequestHandle other = 1; other <= 8; ++other) {
    GenerateCall call(*stub_, "prompt: 'a'");
    engine_->emit(other, {.tokens = {'b'}, .finish = FinishReason::kLength});
    EXPECT_TRUE(call.finish().ok());
  }
  engine_->emit(0, {.finish = FinishReason::kLength});

  ASSERT_TRUE(stalled.finish().ok());
  EXPECT_LT(stalled.responses.size(), kSteps / 2);
  std::string text;
  std::vector<TokenId> tokens;
  int logprob_count = 0;
  for (const v1::GenerateResponse& response : stalled.responses) {
    text += response.text();
    tokens.insert(tokens.end(), response.token_ids().begin(), response.token_ids().end());
    logprob_count += response.logprobs_size();
  }
  EXPECT_TRUE(text == expected && tokens == byte_tokens(expected));
  EXPECT_EQ(logprob_count, kSteps);
  EXPECT_EQ(stalled.responses.back().usage().completion_tokens(), kSteps);
}

TEST_F(GrpcTest, PastTheLimitOfUnreadRepliesOnlyTheLargestIsCutOff) {
  open();
  constexpr size_t kStepTokens = 1024;
  Logprobs logprobs;
  std::ranges::fill(logprobs.top, TokenLogprob{200, -1});
  const Output step{.tokens = std::vector<TokenId>(kStepTokens, 'b'),
                    .logprobs = std::vector(kStepTokens, logprobs)};
  GenerateCall slow(*stub_, "prompt: 'a'");
  for (int steps = 0; steps < 8; ++steps) engine_->emit(0, step);
  GenerateCall stalled(*stub_, "prompt: 'a'");
  for (size_t held = 0; held < kMaxUnreadTokens; held += kStepTokens * (1 + kMaxTopLogprobs)) {
    engine_->emit(1, step);
  }
  EXPECT_TRUE(engine_->was_cancelled(1));
  const grpc::Status status = stalled.finish();
  EXPECT_EQ(status.error_code(), grpc::StatusCode::RESOURCE_EXHAUSTED);
  EXPECT_THAT(status.error_message(), HasSubstr("unread"));

  engine_->emit(0, {.finish = FinishReason::kLength});
  ASSERT_TRUE(slow.finish().ok());
  EXPECT_EQ(slow.responses.back().usage().completion_tokens(), 8 * kStepTokens);
}

TEST(UnreadRepliesTest, WhatWasReadOrHasEndedNoLongerCounts) {
  UnreadReplies all(100);
  std::string cut_off;
  UnreadReplies::Share reader(all, [&](const Error&) { cut_off += 'r'; });
  UnreadReplies::Share stalled(all, [&](const Error&) { cut_off += 's'; });
  stalled.add(60);
  for (int step = 0; step < 10; ++step) {
    UnreadReplies::Share(all, [&](const Error&) { cut_off += 'e'; }).add(40);
    reader.add(40);
    reader.remove(40);
  }
  EXPECT_EQ(cut_off, "");
  reader.add(41);
  stalled.add(500);
  stalled.remove(30);
  reader.add(59);
  EXPECT_EQ(cut_off, "s");
  reader.add(1);
  EXPECT_EQ(cut_off, "sr");
}

TEST_F(GrpcTest, ANameOrAWildcardIsHeardOnLoopback) {
  for (const char* host : {"localhost", "0.0.0.0", "::", "[::]"}) {
    GrpcServer server(service_, host, 0);
    server.set_serving(true);
    EXPECT_NO_THROW(require_ready({address_of("127.0.0.1", server.port())})) << host;
  }
}

TEST_F(GrpcTest, CancellationAndDeadlinesStopTheWork) {
  open();
  GenerateCall cancelled(*stub_, "prompt: 'a'");
  engine_->emit(0, {.tokens = {'b'}});
  cancelled.context.TryCancel();
  EXPECT_TRUE(engine_->was_cancelled(0));
  engine_->emit(0, {.tokens = {'c'}});

  GenerateCall late(*stub_, "prompt: 'a'", std::chrono::milliseconds(500));
  EXPECT_EQ(late.finish().error_code(), grpc::StatusCode::DEADLINE_EXCEEDED);
  EXPECT_TRUE(engine_->was_cancelled(1));
  EXPECT_TRUE(service_.wait_until_idle(kPatience));
}

TEST_F(GrpcTest, ErrorsBecomeStatusCodes) {
  open();
  GenerateCall failing(*stub_, "prompt: 'a'");
  engine_->emit(0, {.tokens = {'b'}, .error = Error(ErrorCode::kInternal, "no number")});
  EXPECT_EQ(failing.finish().error_code(), grpc::StatusCode::INTERNAL);
  ASSERT_EQ(failing.responses.size(), 1);
  expect_message(failing.responses[0], "text: 'b' token_ids: 98");

  for (const auto& [code, expected] :
       {std::pair(ErrorCode::kInvalidArgument, grpc::StatusCode::INVALID_ARGUMENT),
        std::pair(ErrorCode::kResourceExhausted, grpc::StatusCode::RESOURCE_EXHAUSTED),
        std::pair(ErrorCode::kUnavailable, grpc::StatusCode::UNAVAILABLE)}) {
    engine_->refuse_with(Error(code, "because"));
    const grpc::Status status = GenerateCall(*stub_, "prompt: 'a'").finish();
    EXPECT_EQ(status.error_code(), expected);
    EXPECT_EQ(status.error_message(), "because");
  }
}

TEST_F(GrpcTest, ServerInfoJoinsTheConfigAndTheEngine) {
  open();
  grpc::ClientContext context;
  v1::GetServerInfoResponse info;
  ASSERT_TRUE(stub_->GetServerInfo(&context, {}, &info).ok());
  EXPECT_THAT(parse_command_line({"--version"}).text, "outrider " + info.version() + "\n");
  info.clear_version();
  expect_message(info, R"(
      model: 'bytes' device: 'cpu' device_name: 'abacus' dtype: 'float32' ranks: 1 vocab_size: 259
      kv_cache_tokens: 4096 limits { max_model_len: 512 max_num_queued_reqs: 8 } speculative_config { method: 'none' }
      load { running_requests: 3 waiting_requests: 2 kv_tokens_in_use: 160 preemptions: 1 })");
}

TEST_F(GrpcTest, NothingIsServedUntilTheModelHasLoaded) {
  using Report = grpc::health::v1::HealthCheckResponse;
  grpc::ClientContext context;
  const auto health = grpc::health::v1::Health::NewStub(channel_);
  const auto watch = health->Watch(&context, {});
  const auto next_status = [&] {
    Report report;
    return watch->Read(&report) ? report.status() : Report::UNKNOWN;
  };
  EXPECT_EQ(next_status(), Report::NOT_SERVING);
  EXPECT_THAT(error_of([&] { require_ready({address_}); }), HasSubstr("not ready"));
  EXPECT_EQ(GenerateCall(*stub_, "prompt: 'a'").finish().error_code(),
            grpc::StatusCode::UNAVAILABLE);
  grpc::ClientContext unary;
  v1::TokenizeResponse ids;
  EXPECT_EQ(stub_->Tokenize(&unary, {}, &ids).error_code(), grpc::StatusCode::UNAVAILABLE);
  open();
  EXPECT_EQ(next_status(), Report::SERVING);
  EXPECT_NO_THROW(require_ready({address_}));
  server_.set_serving(false);
  EXPECT_EQ(next_status(), Report::NOT_SERVING);
}

TEST_F(GrpcTest, ATakenPortIsAnError) {
  EXPECT_THAT(error_of([&] { GrpcServer(service_, "127.0.0.1", server_.port()); }),
              HasSubstr("cannot listen on " + address_));
}

TEST_F(GrpcTest, GenerateCommandKeepsControlCharactersFromTheTerminal) {
  open();
  std::ostringstream reply;
  std::ostringstream report;
  auto done = std::async(std::launch::async, [&] {
    generate({address_}, parse_command_line({"generate", "hi"}).request, reply, report);
  });
  engine_->emit(0, {.tokens = byte_tokens("\x1b[2J\a\r\x7f\xC2")});
  engine_->emit(0, {.tokens = byte_tokens("\x9B\t©\n"),
                    .draft_tokens = 8,
                    .accepted_tokens = 4,
                    .finish = FinishReason::kLength});
  done.get();
  EXPECT_EQ(reply.str(), "\\x1b[2J\\x07\\x0d\\x7f\\x9b\t©\n\n");
  EXPECT_THAT(report.str(), HasSubstr("4 of 8 drafts accepted (50%), 6.50 tokens per step"));
}

TEST(GenerateFlagsTest, EachFlagSetsItsField) {
  std::istringstream words(
      "generate --temperature 0.5 --top-k -1 --top-p 0.75 --min-p 0.25 --seed 18446744073709551615 "
      "--repetition-penalty 1.5 --presence-penalty -1 --frequency-penalty 2 --logit-bias 7=-2.5 "
      "--max-tokens 9 --min-tokens 2 --stop-token-ids 4,5 --ignore-eos --max-draft-tokens 0 "
      "--stop a,b --stop [c] hello");
  const CommandLine line = parse_command_line({std::istream_iterator<std::string>(words), {}});
  EXPECT_EQ(line.endpoint.address, "127.0.0.1:50051");
  expect_message(line.request, R"(
      prompt: 'hello' speculation { max_draft_tokens: 0 }
      sampling { temperature: 0.5 top_k: -1 top_p: 0.75 min_p: 0.25 seed: 18446744073709551615
                 repetition_penalty: 1.5 presence_penalty: -1 frequency_penalty: 2
                 logit_bias { key: 7 value: -2.5 } }
      stopping { max_tokens: 9 min_tokens: 2 stop: ['a,b', '[c]'] stop_token_ids: [4, 5]
                 ignore_eos: true })");
  EXPECT_EQ(parse_command_line({"generate", "--", "-x"}).request.prompt(), "-x");
  EXPECT_EQ(parse_command_line({"generate", "health"}).request.prompt(), "health");
  EXPECT_THAT(error_of([] { parse_command_line({"generate", "\xFF"}); }), HasSubstr("UTF-8"));
  EXPECT_THAT(error_of([] { parse_command_line({"generate"}); }), HasSubstr("PROMPT"));
  EXPECT_THAT(error_of([] { parse_command_line({"generate", "a", "b"}); }), HasSubstr("\"b\""));
}

}  // namespace
}  // namespace outrider
