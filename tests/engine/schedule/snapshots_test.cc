// What the prefix cache spares a model with recurrent layers, in prefill rows.

#include <gmock/gmock.h>

#include "tests/engine/schedule/paper_engine.h"

namespace outrider {
namespace {

EngineConfig hybrid_config(DraftMethod method, int step_rows) {
  EngineConfig config = paper_config(method);
  config.max_model_len = config.max_draft_len = 4096;
  config.max_num_seqs = 16;
  config.max_num_batched_tokens = step_rows;
  return config;
}

class Hybrid : public PaperEngine {
 public:
  explicit Hybrid(int states, DraftMethod method = DraftMethod::kNone, int step_rows = 2048,
                  int pages = 2048)
      : PaperEngine(hybrid_config(method, step_rows), {pages, states}) {}
};

// With one state for each chat and two more, so each turn must replace its chat's own snapshot.
TEST(Snapshots, EachTurnOfAChatComputesOnlyWhatIsNewAndTwoPages) {
  constexpr int kChats = 5;
  constexpr int kReply = 45;
  const Tokens thinking = text_of(1, 4);  // ends each prompt, and is left out of the next
  for (const DraftMethod method :
       {DraftMethod::kNone, DraftMethod::kDraftModel, DraftMethod::kMtp, DraftMethod::kDflash}) {
    for (const bool rewrites : {false, true}) {
      Hybrid server(kChats + 2, method, 256);
      std::vector<Tokens> chats(kChats);
      for (int turn = 0; turn < 10; ++turn) {
        for (int index = 0; index < kChats; ++index) {
          const int message = 60 + 7 * turn + index;
          Tokens& chat = chats[index];
          chat = chat + text_of(100 * index + turn + 2, message);
          const RequestHandle handle = server.add(chat + thinking, kReply);
          EXPECT_LE(server.run(), kReply + message + kTwoPages) << "turn " << turn;
          chat = chat + (rewrites ? Tokens() : thinking) + server.replies.at(handle);
        }
      }
    }
  }
}

TEST(Snapshots, ChatsShareASystemPromptOnceASecondHasShownWhereItEnds) {
  Hybrid server(4, DraftMethod::kMtp, 256);
  const Tokens system = text_of(1, 1000);
  EXPECT_EQ(server.rows_for(system + text_of(2, 100)), 1099);
  EXPECT_EQ(server.rows_for(system + text_of(3, 100)), 1099 - 768) << "from a spare snapshot";
  EXPECT_EQ(server.scheduler.load().prefix_tokens_past_snapshot, 992 - 768);
  for (int chat = 4; chat < 40; ++chat) {
    EXPECT_EQ(server.rows_for(system + text_of(chat, 100)), 1099 - 992) << "chat " << chat;
  }
  EXPECT_EQ(server.scheduler.load().snapshots, 3);
}

// Wherever the system prompt ends in a step's rows.
TEST(Snapshots, ChatsThatArriveTogetherComputeTheirSystemPromptOnce) {
  constexpr int kChats = 12;
  for (int length = 500; length < 800; length += 13) {
    Hybrid server(20, DraftMethod::kMtp, 256);
    for (int chat = 0; chat < kChats; ++chat)
      server.add(text_of(1, length) + text_of(chat + 2, 50));
    EXPECT_LE(server.run(), length + kChats * (50 + kTwoPages)) << length;
  }
}

TEST(Snapshots, ChoicesWaitOneStepForTheFirstAndHoldUpNoOther) {
  Hybrid server(20);
  std::vector<RequestHandle> handles;
  for (int request = 0; request < 4; ++request) {
    for (int choice = 0; choice < 4; ++choice) handles.push_back(server.add(text_of(request, 300)));
  }
  EXPECT_EQ(server.run(), 4 * (299 + 3 * (299 - 288)));
  for (size_t i = 0; i < handles.size(); ++i) {
    EXPECT_EQ(server.first_step.at(handles[i]), i % 4 == 0 ? 1 : 2) << i;
  }
}

TEST(Snapshots, AWaitingChoiceKeepsItsSlot) {
  Hybrid server(2);
  server.add(text_of(1, 300), 20);
  const RequestHandle choice = server.add(text_of(1, 300), 20);
  const RequestHandle later = server.add(text_of(2, 300), 20);
  EXPECT_EQ(server.run(), 2 * 299 + 299 - 288);
  EXPECT_EQ(server.first_step.at(choice), 2);
  EXPECT_GT(server.first_step.at(later), 20);
  EXPECT_EQ(server.scheduler.load().preemptions, 0);
}

TEST(Snapshots, APreemptedRequestResumesFromItsPromptsSnapshot) {
  Hybrid short_of_pages(3, DraftMethod::kNone, 2048, 256);
  short_of_pages.add(text_of(1, 2000), 80);
  short_of_pages.add(text_of(2, 2024), 80);
  EXPECT_LT(short_of_pages.run(), 2000 + 2024 + 80 + kTwoPages);
  EXPECT_EQ(short_of_pages.scheduler.load().preemptions, 1);

  Hybrid short_of_slots(40);
  for (int request = 0; request < 16; ++request) short_of_slots.add(text_of(request, 300), 40);
  short_of_slots.run(10);
  short_of_slots.scheduler.add({.prompt = {1}, .max_tokens = 1, .priority = -1});
  EXPECT_THAT(short_of_slots.run(), testing::AllOf(testing::Gt(0), testing::Lt(kTwoPages)));
  EXPECT_EQ(short_of_slots.scheduler.load().preemptions, 1);
}

TEST(Snapshots, ShortPromptsPushOutALongChatOnlyInTheEnd) {
  for (const int prompts : {50, 500}) {
    Hybrid server(4);
    server.rows_for(text_of(0, 2000));
    for (int prompt = 1; prompt <= prompts; ++prompt) server.rows_for(text_of(prompt, 40));
    EXPECT_EQ(server.rows_for(text_of(0, 2000)), prompts == 50 ? 15 : 1999);
  }
}

TEST(Snapshots, OneGoesWithItsPage) {
  Hybrid server(8, DraftMethod::kNone, 4096, 256);
  server.rows_for(text_of(0, 1000));
  EXPECT_EQ(server.scheduler.load().snapshots, 1);
  server.rows_for(text_of(1, 4000));
  EXPECT_EQ(server.scheduler.load().snapshots, 1);
  EXPECT_EQ(server.rows_for(text_of(1, 4000)), 15);
}

TEST(Snapshots, NoneAreMadeWithoutThePrefixCache) {
  EngineConfig config = hybrid_config(DraftMethod::kNone, 256);
  config.enable_prefix_caching = false;
  Scheduler scheduler(config, {256, 8});
  for (int choice = 0; choice < 2; ++choice) scheduler.add({.prompt = text_of(0, 100)});
  const StepPlan plan = scheduler.plan().value_or(StepPlan{});
  EXPECT_EQ(plan.admissions.size(), 2);
  EXPECT_TRUE(plan.saves.empty());
}

// The paper device must notice each way in which a plan could spoil a state.
TEST(Snapshots, ThePaperDeviceRefusesWrongStates) {
  const auto runs = [](const std::function<void(StepPlan & first, StepPlan & second)>& spoil) {
    const EngineConfig config = hybrid_config(DraftMethod::kNone, 256);
    Scheduler scheduler(config, {256, 8});
    PaperDevice device(config, {256, 8}, 1);
    for (const int text : {1, 2, 2}) scheduler.add({.prompt = text_of(text, 100)});
    StepPlan first = scheduler.plan().value_or(StepPlan{});
    StepPlan second = scheduler.plan().value_or(StepPlan{});
    spoil(first, second);
    device.run(first);
    device.run(second);
  };
  EXPECT_NO_THROW(runs([](StepPlan&, StepPlan&) {}));
  const std::vector<std::function<void(StepPlan&, StepPlan&)>> faults = {
      [](StepPlan& first, StepPlan&) { first.saves.pop_back(); },
      [](StepPlan& first, StepPlan&) { first.saves.at(1).position -= kPageTokens; },
      [](StepPlan& first, StepPlan&) { first.saves.at(0).snapshot = first.admissions[1].state; },
      [](StepPlan& first, StepPlan&) { first.admissions.at(1).state = first.admissions[0].state; },
      [](StepPlan& first, StepPlan& second) {
        second.admissions.at(0).snapshot = first.saves.at(0).snapshot;
      },
      [](StepPlan&, StepPlan& second) { second.prefills.at(0).positions.begin += 1; },
      [](StepPlan&, StepPlan& second) { second.prefills.at(0).positions.begin -= 1; }};
  for (const auto& fault : faults) EXPECT_THROW(runs(fault), Error) << &fault - faults.data();
}

}  // namespace
}  // namespace outrider
