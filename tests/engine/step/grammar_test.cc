// The promise under grammars, and the ways in which masks and drafts have gone wrong elsewhere.

#include <gmock/gmock.h>

#include "tests/engine/support/random_models.h"
#include "tests/engine/support/rig.h"
#include "tests/engine/support/scripted_drafter.h"
#include "tests/engine/support/tiny_grammars.h"
#include "tests/engine/support/tiny_model.h"
#include "tests/support/backends.h"
#include "tests/support/ranks.h"

namespace outrider {
namespace {

Request constrained_request(TokenId first, const GrammarSpec& spec, SamplingParams sampling = {}) {
  sampling.seed = first;
  sampling.min_tokens = 0;
  sampling.stop_token_ids = {kTinyStop};
  return {.prompt = make_prompt(first, 5 + 7 * first % 30),
          .sampling = std::move(sampling),
          .max_tokens = 110,
          .grammar = tiny_grammar(spec)};
}

GrammarSpec reasoned_person() {
  GrammarSpec spec = person_spec();
  spec.reasoning_end = "</think>";
  return spec;
}

// Under every sampling control. The last request has no grammar.
std::vector<Request> constrained_requests() {
  const GrammarSpec specs[] = {person_spec(),     person_spec(true),
                               reasoned_person(), person_spec(),
                               person_spec(),     {GrammarKind::kRegex, "[a-m ]{40,60}"}};
  std::vector<Request> requests = varied_requests(7, 40);
  for (int i = 0; i < 6; ++i) {
    requests[i].sampling.logit_bias.push_back({kTinyEndThink, 4});
    requests[i] = constrained_request(i, specs[i], requests[i].sampling);
  }
  return requests;
}

void expect_valid(const Outcome& outcome) {
  for (const int index : {0, 3, 4}) {
    EXPECT_EQ(outcome.replies[index].finish, FinishReason::kStop);
    EXPECT_PRED1(is_person, tiny_text(outcome.replies[index].tokens));
  }
  EXPECT_THAT(tiny_text(outcome.replies[5].tokens), testing::MatchesRegex("[a-m ]{40,60}"));
}

// `drafting` is `plain` with a drafter.
void check_constrained_promise(Device& device, Communicator& communicator, EngineOptions plain,
                               const EngineOptions& drafting, const std::vector<int>& lengths) {
  const std::vector<Request> requests = constrained_requests();
  plain.enforce_eager = true;
  const Outcome alone = Rig(device, communicator, plain).run(requests, {.one_at_a_time = true});
  expect_valid(alone);
  // Drafting pays, but only for some of the rows.
  const StepCosts costs{.verify = {{1, 1}, {12, 1.1}, {16, 3}, {40, 12}},
                        .draft_one = {{8, 0.01}},
                        .draft_all = {{8, 0.02}}};
  Rig rig(device, communicator, drafting);
  int64_t preemptions = 0;
  for (const int drafts : lengths) {
    for (const Traffic& traffic :
         {Traffic{.steps_between_arrivals = 2, .costs = costs},
          Traffic{.chunk_tokens = 13, .kv_pages = 10, .costs = costs, .prefix_caching = true}}) {
      const Outcome outcome = rig.run(with_max_drafts(requests, drafts), traffic);
      ASSERT_EQ(outcome.replies, alone.replies) << drafts << " drafts";
      preemptions += outcome.preemptions;
      EXPECT_EQ(outcome.accepted > 0, drafts > 0);
    }
  }
  EXPECT_GT(preemptions, 0);
}

class Constrained : public BackendTest {
 protected:
  Outcome run(const EngineOptions& options, const std::vector<Request>& requests,
              const DrafterFactory& drafter = make_drafter) {
    return Rig(device(), *make_communicator(device()), options, drafter).run(requests);
  }

  TinyModel target_;
  TinyModel draft_{{.noise = 0.05F}};
  EngineOptions plain_ = tiny_options(target_.save());
  EngineOptions drafting_ = tiny_options(plain_.model_folder, draft_.save());
};

TEST_P(Constrained, RepliesAreTheSameAtEveryDraftLength) {
  drafting_.speculation.max_drafts = kMaxDrafts;
  for (const bool eager : {false, true}) {
    drafting_.enforce_eager = eager;
    check_constrained_promise(device(), *make_communicator(device()), plain_, drafting_,
                              {0, 1, 2, 3, 7, kMaxDrafts});
  }
}

TEST_P(Constrained, RepliesAreTheSameUnderEveryDrafter) {
  const RandomModels models;
  for (const char* method : RandomModels::kMethods) {
    for (const bool adaptive : {false, true}) {
      SCOPED_TRACE(concat(method, adaptive ? ", adaptive with lookup" : ""));
      EngineOptions options = models.with(method);
      options.speculation.adaptive = options.speculation.lookup = adaptive;
      check_constrained_promise(device(), *make_communicator(device()), models.plain(), options,
                                {4});
    }
  }
}

TEST_P(Constrained, RepliesAreTheSameWithRecurrentLayers) {
  const auto models = RandomModels::hybrid(tiny_delta_dim(GetParam()));
  for (const char* method : {"mtp", "dflash"}) {
    EngineOptions options = models.with(method);
    options.speculation.adaptive = options.speculation.lookup = true;
    check_constrained_promise(device(), *make_communicator(device()), models.plain(), options, {4});
  }
  EngineOptions options = models.with("mtp");
  options.enforce_eager = GetParam() == DeviceKind::kCuda;
  on_rank_threads(GetParam(), 2, [&](Device& rank_device, Communicator& communicator) {
    check_constrained_promise(rank_device, communicator, models.plain(), options, {3});
  });
}

TEST_P(Constrained, RepliesAreTheSameOnSeveralRanks) {
  drafting_.enforce_eager = GetParam() == DeviceKind::kCuda;  // ranks on threads cannot capture
  for (const int ranks : {2, 4}) {
    on_rank_threads(GetParam(), ranks, [&](Device& rank_device, Communicator& communicator) {
      check_constrained_promise(rank_device, communicator, plain_, drafting_, {3});
    });
  }
}

TEST_P(Constrained, RepliesAreTheSameInGraphsOnTwoRankProcesses) {
  on_rank_processes(GetParam(), 2, [&](Device& rank_device, Communicator& communicator) {
    const std::vector<Request> requests = {constrained_request(0, person_spec())};
    Rig rig(rank_device, communicator, drafting_);
    const Outcome outcome = rig.run(requests);
    EXPECT_PRED1(is_person, tiny_text(outcome.replies[0].tokens));
    EXPECT_EQ(rig.run(with_max_drafts(requests, 0)).replies, outcome.replies);
  });
}

// So filters see the masked logits, and logprobs the model's own. Under the ratio rule the drafts
// must be the same too, which lookup's are.
TEST_P(Constrained, AMaskActsAsABiasAgainstEveryBarredToken) {
  std::vector<Request> masked = varied_requests(6, 50);
  std::vector<Request> biased;
  for (Request& request : masked) {
    request.sampling.min_tokens = 0;
    request.sampling.stop_token_ids = {kTinyStop};
    request.sampling.logit_bias.clear();
    biased.push_back(request);
    request.grammar = tiny_grammar({GrammarKind::kRegex, "[c-f]*z"});
    request.sampling.logit_bias = {{'z', -1e30F}};
    for (TokenId token = 0; token <= kTinyStop; ++token) {
      if (token < 'c' || token > 'f') biased.back().sampling.logit_bias.push_back({token, -1e30F});
    }
  }
  for (const VerificationRule rule : {VerificationRule::kCoupled, VerificationRule::kRatio}) {
    plain_.speculation = {.method = DraftMethod::kNgram, .max_drafts = 3, .rule = rule};
    const Outcome outcome = run(plain_, masked);
    EXPECT_EQ(outcome.replies, run(plain_, biased).replies);
    EXPECT_GT(outcome.accepted, 0);
  }
}

TEST_P(Constrained, RepliesAreValidUnderTheRatioRule) {
  drafting_.speculation.rule = VerificationRule::kRatio;
  const Outcome outcome = run(drafting_, constrained_requests());
  expect_valid(outcome);
  EXPECT_GT(outcome.accepted, 0);
}

// With all drafts right, the reasoning ends at each offset of a step that goes on into the JSON.
TEST_P(Constrained, AnIllegalDraftAtEachOffsetIsAnOrdinaryRejection) {
  std::vector<Request> requests;
  requests.reserve(8);
  for (TokenId first = 0; first < 8; ++first) {
    requests.push_back(
        constrained_request(first, reasoned_person(), {.logit_bias = {{kTinyEndThink, 6}}}));
  }
  const Outcome plain = run(plain_, requests);
  std::vector<std::vector<TokenId>> scripts;
  std::set<ptrdiff_t> offsets;
  for (size_t i = 0; i < requests.size(); ++i) {
    const std::vector<TokenId>& reply = plain.replies[i].tokens;
    const auto end = std::ranges::find(reply, kTinyEndThink);
    ASSERT_NE(end, reply.end());
    EXPECT_PRED1(is_person, tiny_text({end + 1, reply.end()}));
    offsets.insert((end - reply.begin()) % 4);
    scripts.push_back(requests[i].prompt);
    scripts.back().insert(scripts.back().end(), reply.begin(), reply.end());
  }
  ASSERT_GE(offsets.size(), 3);

  drafting_.speculation.max_drafts = 3;
  for (const TokenId illegal : {kTinyCall, kTinyStop - 10, kTinyStop}) {
    for (int right = 0; right <= 3; ++right) {
      const Outcome outcome = run(drafting_, requests, scripted_drafter(scripts, right, illegal));
      ASSERT_EQ(outcome.replies, plain.replies) << right << " right, then " << illegal;
      for (const Reply& reply : outcome.replies) {
        EXPECT_EQ(reply.steps, ceil_div<int>(reply.tokens.size(), right + 1));
      }
    }
  }
}

TEST_P(Constrained, ABiasForLineBreaksCannotKeepJsonFromEnding) {
  Request request = constrained_request(0, person_spec(true), {.logit_bias = {{'\n', 100}}});
  request.max_tokens = 600;
  const std::string text = tiny_text(run(drafting_, {request}).replies[0].tokens);
  EXPECT_PRED1(is_person, text);
  EXPECT_THAT(text, testing::HasSubstr(std::string(kMaxJsonWhitespace, '\n')));
}

// No two of these digits follow each other twice, so lookup finds nothing.
TEST_P(Constrained, ForcedTextIsDraftedUnderEveryDrafter) {
  const RandomModels models;
  const std::string digits = "09876543210246813579048";
  for (const char* method : RandomModels::kMethods) {
    const Reply reply =
        run(models.with(method), {constrained_request(0, {GrammarKind::kRegex, digits})})
            .replies[0];
    EXPECT_EQ(tiny_text(reply.tokens), digits);
    EXPECT_EQ(reply.steps, 1 + ceil_div<int>(digits.size(), 5)) << method;
  }
}

// The model drafts for itself, so a wrong draft would come from wrong KV under the forced ones.
TEST_P(Constrained, ADrafterGoesOnBehindForcedText) {
  Request request = constrained_request(
      0, {GrammarKind::kEbnf, R"(root ::= "345" [c-f] [c-f] [c-f] [c-f] root)"});
  for (TokenId letter = 'c'; letter <= 'f'; ++letter) {
    request.sampling.logit_bias.push_back({letter, 60});
  }
  request.max_tokens = 70;
  const Reply reply =
      run(tiny_options(plain_.model_folder, plain_.model_folder, 6), {request}).replies[0];
  // After the first step, each has the two forced digits, four letters, and the target's digit.
  EXPECT_EQ(reply.steps, 11);
}

TEST_P(Constrained, ForcedTextWithoutEndStopsAtMaxTokens) {
  const Request request = constrained_request(0, {GrammarKind::kEbnf, R"(root ::= "x" root)"});
  EXPECT_EQ(tiny_text(run(drafting_, {request}).replies[0].tokens), std::string(110, 'x'));
}

TEST_P(Constrained, ADeadEndFailsThatRequestAlone) {
  Request stuck = constrained_request(0, {GrammarKind::kRegex, "345!6"});
  stuck.sampling.stop_token_ids = {'!'};
  const Request healthy = constrained_request(1, person_spec());
  const Outcome outcome = run(drafting_, {stuck, healthy});
  EXPECT_TRUE(outcome.replies[0].failed);
  EXPECT_EQ(tiny_text(outcome.replies[0].tokens), "345");
  EXPECT_EQ(outcome.replies[1], run(plain_, {healthy}).replies[0]);
}

OUTRIDER_ON_BOTH_BACKENDS(Constrained);

}  // namespace
}  // namespace outrider
