#include "engine/schedule/scheduler.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

#include "core/hash.h"
#include "engine/ops/kv_layout.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

using testing::HasSubstr;

constexpr int kVocab = 50;

EngineConfig small_config() {
  return {.vocab_size = kVocab,
          .max_model_len = 96,
          .max_draft_len = 80,
          .max_num_seqs = 5,
          .max_num_batched_tokens = 24,
          .max_num_queued_reqs = 1000,
          .speculation = {.max_drafts = 4}};
}

TokenId token_after(const std::vector<TokenId>& history) {
  uint64_t state = 0;
  for (const TokenId token : history) state = mix_bits(state + token);
  return static_cast<TokenId>(state % kVocab);
}

// Stands in for the ranks. Its "KV" holds tokens, and its "model" reads them back through the page
// table, so a page that is missing, shared or freed too soon changes the reply.
class PaperDevice {
 public:
  PaperDevice(int pages, uint64_t seed) : kv_(pages * kPageTokens, kNoToken), random_(seed) {}

  StepResult run(const StepPlan& plan) {
    for (const Admission& admission : plan.admissions) {
      slots_[admission.slot] = {admission.tokens, admission.max_length, {}};
    }
    for (const PageGrant& grant : plan.grants) {
      std::vector<int32_t>& pages = slots_.at(grant.slot).pages;
      EXPECT_EQ(grant.first_index, std::ssize(pages));
      pages.insert(pages.end(), grant.pages.begin(), grant.pages.end());
    }
    for (const auto& [index, positions] : plan.prefills) {
      const Slot& slot = slots_.at(index);
      for (int i = positions.begin; i < positions.end; ++i) cell(slot, i) = slot.tokens.at(i);
    }
    StepResult result{plan.number};
    for (const Decode& decode : plan.decodes) result.decodes.push_back(step(decode));
    return result;
  }

 private:
  struct Slot {
    std::vector<TokenId> tokens;
    int max_length;
    std::vector<int32_t> pages;
  };

  TokenId& cell(const Slot& slot, int position) {
    return kv_.at(slot.pages.at(position / kPageTokens) * kPageTokens + position % kPageTokens);
  }

  DecodeResult step(const Decode& decode) {
    Slot& slot = slots_.at(decode.slot);
    const int length = static_cast<int>(slot.tokens.size());
    if (length >= slot.max_length) return {};
    DecodeResult result{.drafts = std::min(decode.max_drafts, slot.max_length - length - 1)};
    result.accepted = static_cast<int>(random_() % (result.drafts + 1));
    for (int i = 0; i < result.drafts; ++i) cell(slot, length + i) = kNoToken;
    for (int position = length - 1; position < length + result.accepted; ++position) {
      cell(slot, position) = slot.tokens.back();
      std::vector<TokenId> history(position + 1);
      for (int i = 0; i <= position; ++i) history[i] = cell(slot, i);
      result.tokens.push_back(slot.tokens.emplace_back(token_after(history)));
    }
    return result;
  }

  std::map<int, Slot> slots_;
  std::vector<TokenId> kv_;
  std::mt19937_64 random_;
};

std::vector<TokenId> reply_alone(const Request& request, int max_model_len) {
  std::vector<TokenId> history = request.prompt;
  std::vector<TokenId> reply;
  do {
    reply.push_back(history.emplace_back(token_after(history)));
  } while (reply.back() != request.sampling.stop_token_ids[0] &&
           std::ssize(reply) != request.max_tokens && std::ssize(history) < max_model_len);
  return reply;
}

Request random_request(std::mt19937_64& random) {
  Request request{.prompt = std::vector<TokenId>(1 + random() % 70),
                  .sampling = {.stop_token_ids = {0}},
                  .max_tokens = 1 + random() % 60,
                  .max_draft_tokens = random() % 6};
  for (TokenId& token : request.prompt) token = static_cast<TokenId>(random() % kVocab);
  return request;
}

TEST(Scheduler, EveryRequestGetsWhatItWouldGetAlone) {
  int64_t preemptions = 0;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const EngineConfig config = small_config();
    const int pages = 6 + static_cast<int>(seed);
    Scheduler scheduler(config, pages);
    PaperDevice device(pages, seed);
    std::deque<StepResult> in_flight;
    std::map<RequestHandle, std::deque<TokenId>> owed;
    for (int turn = 0; turn < 2000 || !owed.empty() || !in_flight.empty(); ++turn) {
      ASSERT_LT(turn, 100000) << "a request starves";
      if (turn < 2000 && random() % 8 == 0) {
        const Request request = random_request(random);
        const std::vector<TokenId> reply = reply_alone(request, config.max_model_len);
        owed[scheduler.add(request)].assign(reply.begin(), reply.end());
      }
      if (!owed.empty() && random() % 40 == 0) {
        const auto victim = std::next(owed.begin(), random() % std::min<size_t>(owed.size(), 8));
        scheduler.cancel(victim->first);
        owed.erase(victim);
      }
      if (const auto plan = scheduler.plan()) in_flight.push_back(device.run(*plan));
      if (in_flight.empty() || random() % 3 == 0) continue;
      for (const auto& [handle, output] : scheduler.retire(in_flight.front())) {
        std::deque<TokenId>& rest = owed.at(handle);
        for (const TokenId token : output.tokens) {
          ASSERT_TRUE(!rest.empty() && token == rest.front());
          rest.pop_front();
        }
        ASSERT_EQ(output.finish.has_value(), rest.empty());
        if (rest.empty()) owed.erase(handle);
      }
      in_flight.pop_front();
    }
    const EngineLoad load = scheduler.load();
    EXPECT_EQ(load.running + load.waiting + load.kv_tokens_in_use, 0);
    preemptions += load.preemptions;
  }
  EXPECT_GT(preemptions, 100);
}

TEST(Scheduler, ACancelledRequestIsFreedWithinTwoSteps) {
  // While queued, in prefill, and while decoding.
  for (const int steps_before : {0, 1, 6}) {
    Scheduler scheduler(small_config(), 10);
    PaperDevice device(10, 1);
    std::deque<StepResult> in_flight;
    const RequestHandle handle = scheduler.add({.prompt = std::vector<TokenId>(60, 1)});
    for (int step = 0; step < steps_before; ++step) {
      while (const auto plan = scheduler.plan()) in_flight.push_back(device.run(*plan));
      if (step + 1 == steps_before) break;
      scheduler.retire(in_flight.front());
      in_flight.pop_front();
    }
    scheduler.cancel(handle);
    EXPECT_LE(in_flight.size(), 2);
    for (const StepResult& result : in_flight) {
      EXPECT_GT(scheduler.load().kv_tokens_in_use, 0) << "freed under a step in flight";
      EXPECT_TRUE(scheduler.retire(result).empty());
      EXPECT_FALSE(scheduler.plan().has_value());
    }
    const EngineLoad load = scheduler.load();
    EXPECT_EQ(load.running + load.waiting + load.kv_tokens_in_use, 0);
  }
}

TEST(Scheduler, RefusesABadRequestByField) {
  Scheduler scheduler(small_config(), 10);
  const auto refusal = [&](const Request& request) {
    return error_of([&] { scheduler.add(request); });
  };
  EXPECT_THAT(refusal({}), HasSubstr("prompt: it has no tokens"));
  EXPECT_THAT(refusal({.prompt = {1, kVocab}}), HasSubstr("token id 50"));
  EXPECT_THAT(refusal({.prompt = {-1}}), HasSubstr("token id -1"));
  EXPECT_THAT(refusal({.prompt = std::vector<TokenId>(96)}), HasSubstr("max_model_len"));
  EXPECT_THAT(refusal({.prompt = {1}, .max_tokens = 0}), HasSubstr("max_tokens"));
  EXPECT_THAT(refusal({.prompt = {1}, .max_draft_tokens = -1}), HasSubstr("max_draft_tokens"));
  EXPECT_THAT(refusal({.prompt = {1}, .sampling = {.top_p = 2}}), HasSubstr("top_p"));
  EXPECT_EQ(scheduler.load().waiting, 0);
}

TEST(Scheduler, AFullQueueRefusesAtOnce) {
  EngineConfig config = small_config();
  config.max_num_queued_reqs = 2;
  Scheduler scheduler(config, 10);
  for (int i = 0; i < config.max_num_seqs + 2; ++i) scheduler.add({.prompt = {1}});
  EXPECT_THAT(error_of([&] { scheduler.add({.prompt = {1}}); }), HasSubstr("queue is full"));
}

}  // namespace
}  // namespace outrider
