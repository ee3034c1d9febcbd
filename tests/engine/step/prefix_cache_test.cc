// A request that starts from cached pages goes on exactly as it would have without them. Wrong KV
// in a drafter would only lower acceptance, so the drafts' logits are compared too, bit for bit.

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/engine/support/random_models.h"
#include "tests/engine/support/recording_drafter.h"
#include "tests/engine/support/rig.h"
#include "tests/engine/support/tiny_model.h"
#include "tests/support/backends.h"
#include "tests/support/ranks.h"

namespace outrider {
namespace {

constexpr const char* kMethodsAndNone[] = {"none",   "ngram",  "draft_model", "mtp",
                                           "eagle3", "dflash", "dspark"};

bool is_chain(const std::string& method) { return method == "mtp" || method == "eagle3"; }

Request continuing(std::vector<TokenId> prefix, const std::vector<TokenId>& rest, int max_tokens) {
  prefix.insert(prefix.end(), rest.begin(), rest.end());
  return {std::move(prefix), {.temperature = 1, .seed = 3, .logprobs = 2}, max_tokens};
}

// One method on one slot, with its drafts' logits recorded.
class RecordedEngine {
 public:
  RecordedEngine(Device& device, EngineOptions options, bool has_model)
      : communicator_(make_communicator(device)),
        rig_(device, *communicator_, recordable(std::move(options)),
             [&](const DrafterParts& parts) -> std::unique_ptr<Drafter> {
               if (!has_model) return make_drafter(parts);
               return std::make_unique<RecordingDrafter>(parts, recording_);
             }),
        has_model_(has_model) {}

  Reply cold(const Request& request) { return rig_.run({request}).replies[0]; }

  // Runs the requests in turn with the cache on, and checks the last against a cold run of it. The
  // cold run comes second, or else its KV would still lie in the pages and hide what is missing.
  Outcome warm(const std::vector<Request>& requests, int chunk_tokens) {
    const Traffic traffic{
        .one_at_a_time = true, .chunk_tokens = chunk_tokens, .prefix_caching = true};
    Outcome outcome = rig_.run(requests, traffic);
    const std::vector<float> logits = std::exchange(recording_.logits, {});
    const Outcome expected = rig_.run({requests.back()});
    EXPECT_EQ(outcome.replies.back(), expected.replies[0]);
    EXPECT_EQ(acceptance_of(outcome).back(), acceptance_of(expected)[0]);
    const size_t count = recording_.logits.size();
    EXPECT_EQ(count > 0, has_model_);
    EXPECT_TRUE(logits.size() >= count &&
                std::ranges::equal(std::span(logits).last(count), recording_.logits))
        << "the drafts' logits differ";
    return outcome;
  }

 private:
  static EngineOptions recordable(EngineOptions options) {
    options.max_num_seqs = 1;
    options.recurrent_states = 8;
    options.max_num_batched_tokens = 512;
    options.enforce_eager = true;
    options.speculation.rule = VerificationRule::kRatio;
    return options;
  }

  DraftRecording recording_;
  std::unique_ptr<Communicator> communicator_;
  Rig rig_;
  bool has_model_;
};

class PrefixCache : public BackendTest {
 protected:
  template <class Check>
  void for_each_method(const Check& check, const RandomModels& models = RandomModels(2048)) {
    for (const std::string method : kMethodsAndNone) {
      SCOPED_TRACE(method);
      RecordedEngine engine(device(), models.with(method), method != "none" && method != "ngram");
      check(engine, method);
    }
  }
};

TEST_P(PrefixCache, AtMostOnePageOfTwoThousandTokensIsComputedAgain) {
  constexpr int kPrefix = 2000;
  const std::vector<TokenId> prefix = make_prompt(0, kPrefix);
  for_each_method([&](RecordedEngine& engine, const std::string& /*method*/) {
    const Outcome outcome =
        engine.warm({continuing(prefix, {1, 2, 3}, 4), continuing(prefix, {}, 4),
                     continuing(prefix, {4, 5, 6}, 24)},
                    512);
    EXPECT_EQ(outcome.replies[0].cached_tokens, 0);
    EXPECT_GE(outcome.replies[1].cached_tokens, kPrefix - kPageTokens);
    EXPECT_GE(outcome.replies[2].cached_tokens, kPrefix - kPageTokens);
    // Prefill leaves out each prompt's last token.
    const int most_rows = (kPrefix + 2) + (kPageTokens - 1) + (kPageTokens + 2);
    EXPECT_LE(outcome.prefill_rows, most_rows);
    EXPECT_LE(outcome.drafter_prefill_rows, most_rows);
  });
}

// A chain head's KV at a page's last position depends on the first token of the next page.
TEST_P(PrefixCache, PromptsThatPartAtAPagesEdgeDraftAsIfCold) {
  for_each_method([&](RecordedEngine& engine, const std::string& method) {
    for (const int shared : {kPageTokens - 1, kPageTokens, kPageTokens + 1}) {
      const std::vector<TokenId> prefix = make_prompt(shared, shared);
      const Outcome outcome =
          engine.warm({continuing(prefix, {1, 2, 3}, 4), continuing(prefix, {4, 5, 6}, 12)}, 7);
      const bool hits = shared >= kPageTokens + (is_chain(method) ? 1 : 0);
      EXPECT_EQ(outcome.replies[1].cached_tokens, hits ? kPageTokens : 0) << shared;
    }
  });
}

TEST_P(PrefixCache, TheNextTurnOfAChatFindsTheReply) {
  for_each_method([&](RecordedEngine& engine, const std::string& /*method*/) {
    // A draft model has no KV for a turn that had speculation off.
    for (const int max_drafts : {4, 0}) {
      Request first = continuing(make_prompt(max_drafts, 10), {}, 56);
      first.max_draft_tokens = max_drafts;
      Request next = continuing(first.prompt, engine.cold(first).tokens, 12);
      next.prompt.push_back(9);
      EXPECT_EQ(engine.warm({first, next}, 13).replies[1].cached_tokens, 4 * kPageTokens);
    }
  });
}

TEST_P(PrefixCache, AChatResumesFromSnapshotsAndDraftsAsIfCold) {
  const auto check = [&](RecordedEngine& engine, const std::string& /*method*/) {
    std::vector<Request> turns = {continuing(make_prompt(0, 60), {}, 20)};
    for (int turn = 1; turn < 3; ++turn) {
      Request next = continuing(turns.back().prompt, engine.cold(turns.back()).tokens, 20);
      next.prompt.insert(next.prompt.end(), 9, turn);
      turns.push_back(std::move(next));
    }
    const Outcome outcome = engine.warm(turns, 37);
    EXPECT_EQ(outcome.replies[1].cached_tokens, 48);
    EXPECT_EQ(outcome.replies[2].cached_tokens, 80);

    const std::vector<TokenId> system = make_prompt(1, 70);
    std::vector<Request> chats;
    for (int chat = 2; chat < 5; ++chat)
      chats.push_back(continuing(system, make_prompt(chat, 40), 8));
    const Outcome shared = engine.warm(chats, 512);
    EXPECT_EQ(shared.replies[1].cached_tokens, 0);
    EXPECT_EQ(shared.replies[2].cached_tokens, 64);
  };
  for_each_method(check, RandomModels::hybrid(tiny_delta_dim(GetParam())));
}

// With graphs, and with pages shared in the very step that writes them.
void check_choices(Device& device, Communicator& communicator) {
  std::vector<Request> requests = varied_requests(6, 20);
  for (Request& request : requests) request.prompt = make_prompt(0, 70);
  requests[0].max_draft_tokens = 0;
  const RandomModels models;
  for (const char* method : kMethodsAndNone) {
    SCOPED_TRACE(method);
    Rig rig(device, communicator, models.with(method));
    const Outcome shared = rig.run(requests, {.prefix_caching = true});
    const Outcome apart = rig.run(requests);
    EXPECT_EQ(shared.replies, apart.replies);
    EXPECT_EQ(acceptance_of(shared), acceptance_of(apart));
    EXPECT_EQ(apart.prefill_rows - shared.prefill_rows, 5 * 4 * kPageTokens);
  }
}

TEST_P(PrefixCache, ChoicesThatArriveTogetherComputeTheirPromptOnce) {
  check_choices(device(), *make_communicator(device()));
}

OUTRIDER_ON_BOTH_BACKENDS(PrefixCache);

TEST(PrefixCacheOnCpuRanks, ChoicesComputeTheirPromptOnce) {
  on_rank_threads(DeviceKind::kCpu, 2, check_choices);
}

}  // namespace
}  // namespace outrider
