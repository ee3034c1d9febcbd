// What a model with sliding layers holds, and what the prefix cache spares it, in prefill rows.

#include <gmock/gmock.h>

#include "tests/engine/schedule/paper_engine.h"

namespace outrider {
namespace {

constexpr int kWindow = 256;
constexpr int kWindowPages = kWindow / kPageTokens + 6;  // of a sequence that decodes

EngineConfig sliding_config(DraftMethod method) {
  EngineConfig config = paper_config(method);
  config.max_model_len = config.max_draft_len = 8192;
  config.max_num_seqs = 16;
  config.max_num_batched_tokens = 512;
  return config;
}

// Its sliding pool holds one sequence in prefill and `windows` more, and its KV pool never runs
// out.
class Windowed : public PaperEngine {
 public:
  explicit Windowed(int windows, DraftMethod method = DraftMethod::kNone)
      : PaperEngine(sliding_config(method),
                    {.kv_pages = 8192,
                     .sliding_pages = most_sliding_pages(sliding_config(method), kWindow) +
                                      windows * kWindowPages,
                     .window = kWindow}) {}

  // Leaves no page in the pool that is cheap to evict.
  void fill_with_short_prompts(int count = 100) {
    for (int prompt = 0; prompt < count; ++prompt) rows_for(text_of(++texts_ + 10000, 100));
  }

 private:
  int texts_ = 0;
};

TEST(Windows, ASequenceHoldsOnlyItsWindowAndAStepsRows) {
  Windowed server(100, DraftMethod::kDflash);
  const RequestHandle handle = server.add(text_of(1, 5000), 600);
  while (server.replies[handle].size() < 500) {
    server.run(1);
    const EngineLoad load = server.scheduler.load();
    EXPECT_GT(load.kv_tokens_in_use, 5000);
    const int most = kWindow + (server.replies[handle].empty() ? 512 : 0) + 6 * kPageTokens;
    ASSERT_LE(load.sliding_tokens_in_use, most);
  }
}

TEST(Windows, EachTurnOfAChatComputesOnlyWhatIsNewAndTwoPages) {
  constexpr int kChats = 4;
  const Tokens thinking = text_of(1, 4);  // ends each prompt, and may be left out of the next
  for (const DraftMethod method :
       {DraftMethod::kNone, DraftMethod::kDraftModel, DraftMethod::kMtp}) {
    for (const bool rewrites : {false, true}) {
      Windowed server(3 * kChats, method);
      server.fill_with_short_prompts();
      std::vector<Tokens> chats(kChats);
      for (int turn = 0; turn < 10; ++turn) {
        for (int index = 0; index < kChats; ++index) {
          const int message = (turn % 3 == 0 ? 700 : 60) + 7 * turn + index;
          Tokens& chat = chats[index];
          chat = chat + text_of(100 * index + turn + 2, message);
          const RequestHandle handle = server.add(chat + thinking, turn % 4 == 1 ? 400 : 45);
          EXPECT_LE(server.run(), message + kTwoPages + (rewrites ? 20 : 0)) << "turn " << turn;
          const Tokens& reply = server.replies.at(handle);
          chat = chat + (rewrites ? Tokens(reply.end() - 20, reply.end()) : thinking + reply);
        }
      }
    }
  }
}

TEST(Windows, WithPagesToSpareAPromptMayBranchAnywhereInAnEarlierOne) {
  for (int shared = 100; shared < 3000; shared += 277) {
    Windowed server(10);
    server.rows_for(text_of(1, 3000));
    EXPECT_EQ(server.rows_for(text_of(1, shared) + text_of(2, 50)), shared % kPageTokens + 49);
  }
}

TEST(Windows, ChatsShareASystemPromptOnceASecondHasShownWhereItEnds) {
  const Tokens system = text_of(1, 2400);
  for (const bool is_full : {false, true}) {
    Windowed server(4);
    if (is_full) server.fill_with_short_prompts();
    EXPECT_EQ(server.rows_for(system + text_of(2, 3000)), 5399);
    EXPECT_EQ(server.rows_for(system + text_of(3, 3000)), is_full ? 5399 : 5399 - 2048)
        << "from a checkpoint, if there was room for it";
    EXPECT_EQ(server.scheduler.load().prefix_tokens_past_snapshot, is_full ? 2400 : 2400 - 2048);
    for (int chat = 4; chat < 40; ++chat) {
      const int own = chat % 2 == 0 ? 1000 : 100;
      EXPECT_EQ(server.rows_for(system + text_of(chat, own)), own - 1) << "chat " << chat;
    }
  }
}

// Each chat's own text is so long that it passes the system prompt before the next one starts.
TEST(Windows, ChatsThatArriveTogetherComputeTheirSystemPromptOnce) {
  constexpr int kChats = 6;
  for (int length = 1000; length < 1600; length += 101) {
    Windowed server(4, DraftMethod::kMtp);
    server.fill_with_short_prompts();
    for (int chat = 0; chat < kChats; ++chat)
      server.add(text_of(1, length) + text_of(chat + 2, 1200));
    EXPECT_LE(server.run(), length + kChats * (1200 + kTwoPages)) << length;
  }
}

TEST(Windows, ChoicesShareOneWindowFromTheSameStepOn) {
  Windowed server(1);
  std::vector<RequestHandle> handles(6);
  for (RequestHandle& handle : handles) handle = server.add(text_of(1, 1700), 4);
  EXPECT_EQ(server.run(), 1699 + 5 * (1699 % kPageTokens));
  for (const RequestHandle handle : handles) EXPECT_EQ(server.first_step.at(handle), 4);
}

TEST(Windows, ALongPromptRecyclesItsOwnPages) {
  Windowed server(3);
  for (int chat = 1; chat <= 2; ++chat) server.rows_for(text_of(chat, 300));
  server.rows_for(text_of(3, 8000));
  for (int chat = 1; chat <= 2; ++chat) EXPECT_LT(server.rows_for(text_of(chat, 300)), kPageTokens);
}

TEST(Windows, ShortPromptsPushOutALongChatOnlyInTheEnd) {
  for (const int prompts : {100, 600}) {
    Windowed server(2);
    server.rows_for(text_of(0, 6000));
    server.fill_with_short_prompts(prompts);
    EXPECT_EQ(server.rows_for(text_of(0, 6000)), prompts == 100 ? 15 : 5999);
  }
}

TEST(Windows, ALongChatsEarlierTurnsPushOutNoShortChat) {
  Windowed server(6);
  Tokens chat = text_of(1, 4000);
  Tokens short_chat = text_of(2, 200);
  for (int turn = 0; turn < 10; ++turn) {
    server.rows_for(chat = chat + text_of(turn + 10, 400));
    const int rows = server.rows_for(short_chat = short_chat + text_of(turn + 30, 10));
    EXPECT_TRUE(turn == 0 || rows < 10 + kTwoPages) << "turn " << turn << ": " << rows;
  }
}

TEST(Windows, APreemptedRequestResumesFromItsWindow) {
  Windowed server(30);
  for (int request = 0; request < 16; ++request) server.add(text_of(request, 600), 100);
  server.run(40);
  server.scheduler.add({.prompt = {1}, .max_tokens = 1, .priority = -1});
  EXPECT_LT(server.run(), kTwoPages);
  EXPECT_EQ(server.scheduler.load().preemptions, 1);
}

// The paper device must notice each way in which a plan could spoil a window.
TEST(Windows, ThePaperDeviceRefusesPagesThatAreGoneTooSoon) {
  const auto runs = [](int kept_window, const std::function<void(PageGrant&)>& spoil) {
    EngineConfig config = sliding_config(DraftMethod::kNgram);
    config.max_num_batched_tokens = 20;
    const int pages = most_sliding_pages(config, kept_window);
    Scheduler scheduler(config, {512, 0, pages, kept_window});
    PaperDevice device(config, {512, 0, pages, kWindow}, 1);
    for (int request = 0; request < 2; ++request) {
      scheduler.add({.prompt = text_of(1, 900), .max_tokens = 20});
      while (auto plan = scheduler.plan()) {
        for (PageGrant& grant : plan->grants) {
          if (grant.is_sliding) spoil(grant);
        }
        scheduler.retire(device.run(*plan));
      }
    }
  };
  EXPECT_NO_THROW(runs(kWindow, [](PageGrant&) {}));
  EXPECT_THROW(runs(kWindow - 4 * kPageTokens, [](PageGrant&) {}), Error);
  EXPECT_THROW(runs(kWindow, [](PageGrant& grant) { grant.pages.back() = 0; }), Error);
  const auto leave_out_a_masked_page = [](PageGrant& grant) {
    if (grant.first_index == 0 || grant.pages.size() < kWindow / kPageTokens) return;
    ++grant.first_index;
    grant.pages.erase(grant.pages.begin());
  };
  EXPECT_THROW(runs(kWindow, leave_out_a_masked_page), Error);
}

}  // namespace
}  // namespace outrider
