// Kinds of fault that speculative servers are prone to.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "tests/engine/support/rig.h"
#include "tests/engine/support/scripted_drafter.h"
#include "tests/engine/support/tiny_model.h"
#include "tests/support/backends.h"

namespace outrider {
namespace {

constexpr int kDrafts = 4;

class Faults : public BackendTest {
 protected:
  Outcome run(const EngineOptions& options, const std::vector<Request>& requests,
              const Traffic& traffic = {}, const DrafterFactory& drafter = make_drafter) {
    return Rig(device(), *make_communicator(device()), options, drafter).run(requests, traffic);
  }

  std::vector<Reply> plain(const std::vector<Request>& requests) {
    return run(tiny_options(folder_), requests, {.one_at_a_time = true}).replies;
  }

  static Request seeded(int prompt_length, int max_tokens) {
    return {make_prompt(0, prompt_length), {.temperature = 2, .seed = 5}, max_tokens};
  }

  TinyModel target_;
  std::string folder_ = target_.save();
  EngineOptions self_drafting_ = tiny_options(folder_, folder_, kDrafts);
};

// Penalties see the drafts before their row, rejected drafts leave no trace, and logprobs are the
// target's own.
TEST_P(Faults, EveryAcceptedLengthGivesThePlainReply) {
  const std::vector<Request> requests = varied_requests(5, 60);
  const std::vector<Reply> expected = plain(requests);
  for (int right = 0; right <= kDrafts; ++right) {
    const Outcome outcome = run(self_drafting_, requests, {}, knowing(requests, expected, right));
    EXPECT_EQ(outcome.replies, expected) << right;
    for (const Reply& reply : outcome.replies) EXPECT_EQ(reply.steps, 60 / (right + 1));
  }
}

TEST_P(Faults, AStopTokenCutsTheBlockAtEveryOffset) {
  const Request endless = seeded(9, 20);
  const std::vector<TokenId> tokens = plain({endless})[0].tokens;
  for (int offset = 0; offset <= kDrafts; ++offset) {
    Request request = endless;
    request.sampling.stop_token_ids = {tokens[offset]};
    const Reply reply = run(self_drafting_, {request}).replies[0];
    EXPECT_EQ(reply.tokens, std::vector(tokens.begin(), tokens.begin() + offset + 1));
    EXPECT_EQ(reply.finish, FinishReason::kStop);
    EXPECT_EQ(reply.steps, 1);
    EXPECT_EQ(reply.accepted, std::min(offset + 1, kDrafts));
  }
}

TEST_P(Faults, ARejectedDraftOfAStopTokenStopsNothing) {
  constexpr TokenId kStop = 280;
  std::vector<Request> requests = {seeded(9, 20)};
  requests[0].sampling.stop_token_ids = {kStop};
  const std::vector<Reply> expected = plain(requests);
  ASSERT_EQ(expected[0].finish, FinishReason::kLength);
  EXPECT_EQ(run(self_drafting_, requests, {}, knowing(requests, expected, 1, kStop)).replies,
            expected);
}

TEST_P(Faults, DraftsShrinkToEndExactlyAtTheContextLimit) {
  constexpr int kLimit = 2 * kPageTokens;
  self_drafting_.max_model_len = kLimit;
  self_drafting_.kv_cache_tokens = kLimit;
  for (int room = 1; room <= kDrafts + 3; ++room) {
    const Reply reply = run(self_drafting_, {seeded(kLimit - room, 100)}).replies[0];
    EXPECT_EQ(reply, plain({seeded(kLimit - room, room)})[0]);
    EXPECT_EQ(reply.drafted + reply.steps, room);
  }
}

TEST_P(Faults, ARequestPastTheDraftersWindowStopsSpeculating) {
  const TinyModel draft({.max_positions = 32});
  std::vector<Request> requests = {seeded(10, 60), seeded(40, 20), seeded(32, 20), seeded(2, 20)};
  const Outcome outcome = run(tiny_options(folder_, draft.save(), kDrafts), requests);
  EXPECT_EQ(outcome.replies, plain(requests));
  EXPECT_EQ(outcome.accepted, outcome.drafted);
  EXPECT_EQ(outcome.replies[0].drafted, 4 * kDrafts + 3);
  EXPECT_EQ(outcome.replies[1].drafted, 0);
  EXPECT_EQ(outcome.replies[2].drafted, 1);
  EXPECT_EQ(outcome.replies[3].drafted, 4 * kDrafts);
}

TEST_P(Faults, GraphPaddingIsFreshWhileABatchDrains) {
  std::vector<Request> requests = varied_requests(32, 0);
  for (int i = 0; i < 32; ++i) requests[i].max_tokens = 6 + 5 * i;
  self_drafting_.max_num_seqs = 32;
  EXPECT_EQ(run(self_drafting_, requests).replies, plain(requests));
}

TEST_P(Faults, ADraftEqualToTheTargetIsAlwaysAccepted) {
  for (const VerificationRule rule : {VerificationRule::kCoupled, VerificationRule::kRatio}) {
    self_drafting_.speculation.rule = rule;
    for (const Traffic& traffic : {Traffic{}, Traffic{.chunk_tokens = 7, .kv_pages = 12}}) {
      // Without the last request, whose stop token ends the count in the middle of a block.
      const Outcome outcome = run(self_drafting_, varied_requests(5, 50), traffic);
      EXPECT_EQ(outcome.drafted, 5 * 40);
      EXPECT_EQ(outcome.accepted, outcome.drafted);
    }
  }
}

TEST_P(Faults, ChunksLeaveTheDraftsUnchanged) {
  const TinyModel draft({.noise = 0.1F});
  const EngineOptions options = tiny_options(folder_, draft.save(), kDrafts);
  const std::vector<Request> requests = varied_requests(7, 40);
  const Outcome whole = run(options, requests, {.one_at_a_time = true});
  for (const int chunk : {1, 7, 16}) {
    const Outcome chunked = run(options, requests, {.chunk_tokens = chunk});
    EXPECT_EQ(acceptance_of(chunked), acceptance_of(whole)) << chunk;
  }
}

// The failed request leaves NaN in pages that later requests take over.
TEST_P(Faults, NanInTheTargetFailsThatRequestAlone) {
  constexpr TokenId kPoison = 300;
  std::vector<Request> requests = varied_requests(5, 20);
  for (Request& request : requests) request.sampling.logit_bias = {{kPoison, -100}};
  std::vector<Reply> expected = plain(requests);
  requests.insert(requests.begin(), {make_prompt(kPoison, 100), {.temperature = 0}, 20});
  expected.insert(expected.begin(), Reply{.failed = true});
  target_.fill_row("model.embed_tokens.weight", kPoison, NAN);
  target_.save();
  EXPECT_EQ(run(self_drafting_, requests).replies, expected);
  EXPECT_EQ(run(self_drafting_, requests, {.one_at_a_time = true}).replies, expected);

  // Nor does a draft of that token harm the rows before it.
  requests.erase(requests.begin());
  expected.erase(expected.begin());
  EXPECT_EQ(run(self_drafting_, requests, {}, knowing(requests, expected, 1, kPoison)).replies,
            expected);
}

TEST_P(Faults, NanInTheDrafterOnlyCostsTheDrafts) {
  TinyModel draft;
  draft.tensors.at("model.norm.weight").values[0] = NAN;
  const std::vector<Request> requests = varied_requests(6, 12);
  const Outcome outcome = run(tiny_options(folder_, draft.save(), kDrafts), requests);
  EXPECT_EQ(outcome.replies, plain(requests));
  EXPECT_EQ(outcome.drafted, 0);
}

// 301 ids do not fill the padded head, whose spare rows give logits of zero.
TEST_P(Faults, PaddingIdsAreNeverPicked) {
  TinyModel wide({.vocab_size = 352});
  const TinyModel narrow({.vocab_size = 320});
  for (int id = 301; id < 352; ++id) wide.fill_row("lm_head.weight", id, id % 2 == 0 ? 9 : -9);
  EngineOptions options = tiny_options(wide.save(), narrow.save(), kDrafts);
  options.tokenizer_size = 301;
  std::vector<Request> requests = varied_requests(5, 20);
  for (TokenId id = 0; id < 301; ++id) requests[0].sampling.logit_bias.push_back({id, -50});
  const Outcome outcome = run(options, requests);
  EXPECT_EQ(outcome.replies, plain(requests));
  EXPECT_EQ(outcome.accepted, outcome.drafted);
  for (const TokenId token : outcome.replies[0].tokens) EXPECT_LT(token, 301);
}

TEST_P(Faults, NoGraphIsCapturedWhileServingTheModelsDefaultSampling) {
  const SamplingParams defaults{.temperature = 0.7F, .top_k = 20, .top_p = 0.95F};
  const std::vector<Request> requests(3, {make_prompt(0, 5), defaults, 8});
  const auto communicator = make_communicator(device());
  for (const SamplerStages stages : {stages_for(defaults, VerificationRule::kCoupled), 0U}) {
    Rig rig(device(), *communicator, config_for(self_drafting_, device(), 1), stages);
    const size_t at_start = rig.worker().graph_shapes();
    rig.run(requests);
    EXPECT_EQ(rig.worker().graph_shapes() == at_start, stages != 0);
  }
}

OUTRIDER_ON_BOTH_BACKENDS(Faults);

}  // namespace
}  // namespace outrider
