// Who waits for whom, in steps of the real scheduler at a GPU server's limits.

#include <gmock/gmock.h>

#include <numeric>

#include "engine/schedule/scheduler.h"

namespace outrider {
namespace {

constexpr int kStepRows = 2048;
// Two steps are in flight when a request arrives. Its own comes next, or after they have retired if
// it needs another's slot.
constexpr int kFewSteps = 4;

// Runs two steps ahead, as the engine does, on ranks that always answer with the token 1.
class Server {
 public:
  explicit Server(int kv_tokens = 400000, int slots = 256)
      : scheduler({.vocab_size = 1 << 20,
                   .max_model_len = std::min(kv_tokens, 131072),
                   .max_num_seqs = slots,
                   .max_num_batched_tokens = kStepRows,
                   .max_num_queued_reqs = 1 << 20,
                   .enable_prefix_caching = true},
                  {kv_tokens / kPageTokens}) {}

  // Each call has a prompt of its own. Returns the first choice's handle.
  RequestHandle ask(int prompt_tokens, int max_tokens, int choices = 1, int priority = 0) {
    Request request{.prompt = std::vector<TokenId>(prompt_tokens, ++prompts_),
                    .max_tokens = max_tokens,
                    .priority = priority};
    const RequestHandle first = scheduler.add(request);
    while (++request.sibling_index < choices) scheduler.add(request);
    return first;
  }

  void step() {
    launch();
    ensure(!in_flight_.empty(), "the scheduler is stuck");
    for (const auto& [handle, output] : scheduler.retire(in_flight_.front())) {
      ++tokens[handle];
      if (output.finish) finished.push_back(handle);
    }
    in_flight_.pop_front();
    launch();
  }

  void steps(int count) {
    while (count-- > 0) step();
  }

  int steps_to_first_token(
      RequestHandle handle, const std::function<void()>& each_step = [] {}) {
    int count = 0;
    for (; tokens[handle] == 0 && count < 100000; ++count) {
      each_step();
      step();
    }
    return count;
  }

  void drain() {
    while (scheduler.load().running + scheduler.load().waiting > 0) step();
  }

  Scheduler scheduler;
  std::map<RequestHandle, int> tokens;
  std::vector<RequestHandle> finished;
  std::vector<int> prefill_rows;  // of each step
  int full_steps = 0;             // counting the rows that decode

 private:
  void launch() {
    while (const auto plan = scheduler.plan()) {
      in_flight_.push_back({plan->number, {plan->decodes.size(), {.tokens = {1}}}});
      prefill_rows.push_back(count_rows(plan->prefills));
      full_steps += prefill_rows.back() + std::ssize(plan->decodes) >= kStepRows ? 1 : 0;
    }
  }

  std::deque<StepResult> in_flight_;
  TokenId prompts_ = 1;
};

TEST(Fairness, AChatStartsBesideLongPrompts) {
  Server server;
  server.ask(100000, 10);
  server.ask(100000, 10);
  server.steps(3);
  EXPECT_LE(server.steps_to_first_token(server.ask(20, 10)), kFewSteps);
  const RequestHandle middling = server.ask(10000, 10);
  server.steps(3);
  EXPECT_LE(server.steps_to_first_token(server.ask(20, 10)), kFewSteps);
  EXPECT_LE(server.steps_to_first_token(middling), 2 * 10000 / kStepRows);
}

TEST(Fairness, AChatStartsBesideManyChoicesOfALongPrompt) {
  Server server(400000, 1024);
  server.ask(100000, 10, 256);
  server.steps(3);
  EXPECT_LE(server.steps_to_first_token(server.ask(20, 10)), kFewSteps);
}

TEST(Fairness, ALongPromptKeepsHalfOfEachStep) {
  Server server;
  const int steps =
      server.steps_to_first_token(server.ask(100000, 1), [&] { server.ask(1500, 1); });
  EXPECT_GT(server.finished.size(), 50);
  EXPECT_LE(steps, 2 * 100000 / kStepRows + kFewSteps);
}

TEST(Fairness, AChatPassesALongPromptThatWaitsForPagesAndCannotStarveIt) {
  Server server(110000);
  server.ask(50000, 100);
  const RequestHandle blocked = server.ask(109000, 1);
  server.steps(40);
  EXPECT_LE(server.steps_to_first_token(server.ask(20, 10)), kFewSteps);
  const int steps = server.steps_to_first_token(blocked, [&] { server.ask(200, 5000); });
  EXPECT_LE(steps, 100 + 2 * 109000 / kStepRows + kFewSteps);
}

TEST(Fairness, ChatsStartBesideManyChoicesWhichAllFinish) {
  for (const int slots : {2, 16, 256}) {
    Server server(400000, slots);
    server.ask(500, 300, 256);
    for (int chat = 0; chat < 10; ++chat) {
      server.steps(20);
      EXPECT_LE(server.steps_to_first_token(server.ask(20, 10)), kFewSteps) << slots;
    }
    server.drain();
    EXPECT_EQ(server.finished.size(), 256 + 10);
    EXPECT_EQ(server.scheduler.load().preemptions, 10);
  }
}

TEST(Fairness, ManyChatsAtOnceStartBesideManyChoices) {
  Server server;
  server.ask(500, 300, 256);
  server.steps(20);
  for (int chat = 1; chat < 50; ++chat) server.ask(20, 10);
  EXPECT_LE(server.steps_to_first_token(server.ask(20, 10)), kFewSteps);
}

TEST(Fairness, LateChoicesStartOnAServerThatChatsKeepFull) {
  Server server(400000, 8);
  const RequestHandle last_choice = server.ask(20, 10, 3) + 2;
  const int steps = server.steps_to_first_token(last_choice, [&] {
    while (server.scheduler.load().waiting < 16) server.ask(20, 10);
  });
  EXPECT_GT(steps, 2 * kStepsBetweenSiblingBatches);
  EXPECT_LE(steps, 2 * kStepsBetweenSiblingBatches + 50);
}

TEST(Fairness, ChoicesOfALongPromptPrefillItOnceBesideAChat) {
  Server server(60000);
  server.ask(50001, 5, 8);
  server.steps(3);
  server.ask(21, 100);
  server.drain();
  EXPECT_EQ(std::reduce(server.prefill_rows.begin(), server.prefill_rows.end()), 50000 + 20);
  EXPECT_EQ(server.scheduler.load().preemptions, 0);
}

// So the throughput under such a load is that of first come, first served.
TEST(Fairness, PromptsOfOneLengthKeepTheirOrderAndFillEveryStep) {
  for (const int length : {128, 1024, 16384}) {
    Server server(400000, 512);
    for (int request = 0; request < 300; ++request) server.ask(length, 2);
    server.drain();
    EXPECT_TRUE(std::ranges::is_sorted(server.finished));
    EXPECT_EQ(server.full_steps, 300 * (length + 1) / kStepRows);
    EXPECT_EQ(server.scheduler.load().preemptions, 0);
  }
}

TEST(Fairness, APriorityGoesFirstForSlotsPagesAndPrefill) {
  Server few_slots(400000, 4);
  for (int request = 0; request < 20; ++request) few_slots.ask(20, 1000);
  few_slots.steps(5);
  EXPECT_LE(few_slots.steps_to_first_token(few_slots.ask(20, 10, 1, -1)), kFewSteps);

  Server few_pages(30000);
  const RequestHandle ordinary = few_pages.ask(25000, 1000);
  few_pages.steps(20);
  const RequestHandle urgent = few_pages.ask(20000, 10, 1, -1);
  EXPECT_LE(few_pages.steps_to_first_token(urgent), 20000 / kStepRows + kFewSteps);
  few_pages.drain();
  EXPECT_THAT(few_pages.finished, testing::ElementsAre(urgent, ordinary));

  Server prefilling;
  prefilling.ask(100000, 1);
  prefilling.steps(3);
  const RequestHandle first = prefilling.ask(100000, 1, 1, -1);
  const auto add_chat = [&] { prefilling.ask(500, 1); };
  EXPECT_LE(prefilling.steps_to_first_token(first, add_chat), 100000 / kStepRows + kFewSteps);
}

// Were each cancellation to walk the queue, this would take minutes and end in the test's timeout.
TEST(Fairness, CancellingALongQueueTakesLinearTime) {
  constexpr RequestHandle kRequests = 400000;
  Server server;
  for (RequestHandle request = 0; request < kRequests; ++request) server.ask(1, 10);
  server.step();
  for (RequestHandle handle = kRequests; handle > 0; --handle) server.scheduler.cancel(handle);
  EXPECT_EQ(server.scheduler.load().waiting, 0);
  server.steps(kMaxStepsInFlight);
  EXPECT_EQ(server.scheduler.load().running, 0);
}

}  // namespace
}  // namespace outrider
