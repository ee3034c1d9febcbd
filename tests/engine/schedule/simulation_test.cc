// The real scheduler under random traffic, on a paper device. OUTRIDER_SIMULATION_STEPS sets how
// many steps each kind of drafter runs.

#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <iostream>
#include <set>

#include "engine/schedule/drafter_traits.h"
#include "engine/schedule/scheduler.h"
#include "tests/engine/schedule/paper_device.h"

namespace outrider {
namespace {

constexpr int64_t kUsualSteps = 40000;
constexpr int kStepsOfTraffic = 1000;  // in one world, which then drains
constexpr size_t kMaxOpenRequests = 12;
constexpr int kMaxReplyTokens = 60;
// For the steps that were planned before a request came first, and for others to leave it room.
constexpr int kStepsToMakeWay = 3 * kMaxStepsInFlight;
constexpr TokenId kStopToken = 0;
// What each prompt adds to the token budget beside streams, with a limit of up to 8,192.
constexpr int kTokensPerPrompt = 2048;

// What the target has beside full attention.
enum class Layers : uint8_t { kFull, kRecurrent, kSliding };

// What has happened in all worlds, to show that the run was what it claims to be.
struct Events {
  int64_t steps = 0;
  int64_t finished = 0;
  int64_t cancelled = 0;
  int64_t preemptions = 0;
  int64_t hits = 0;
  int64_t scored = 0;   // whole prompts
  int64_t evicted = 0;  // requests that found less than an earlier one had left them
  int64_t saves = 0;
  int64_t takeovers = 0;    // of a snapshot, by a sequence for which no other state was left
  int64_t far_hits = 0;     // that needed only the last of their sliding pages
  int64_t recomputed = 0;   // tokens whose KV was cached without a state or a window
  int64_t large_steps = 0;  // with more than kTokensPerPrompt prompt rows beside a stream
};

// Drafting pays for a few sequences, with rows cut for some, and does not pay for more.
StepCosts fickle_costs() {
  return {.verify = {{1, 1}, {8, 1.1}, {12, 3}, {40, 12}},
          .draft_one = {{2, 0.1}, {4, 0.1}, {5, 9}},
          .draft_all = {{2, 0.2}, {4, 0.2}, {5, 9}}};
}

EngineConfig world_config(DraftMethod method, Layers layers, uint64_t seed) {
  constexpr int kChunkTokens[] = {24, 7, 100};
  EngineConfig config = paper_config(method);
  config.max_num_batched_tokens = kChunkTokens[seed % 3];
  config.speculation.adaptive = method != DraftMethod::kNone && seed % 2 == 1;
  config.enable_prefix_caching = seed % 7 != 6;
  if (seed % 5 == 4) config.max_model_len = 512;  // so that requests can differ much in size
  if (layers == Layers::kSliding) config.max_model_len = 384;  // far past every window
  if (seed % 11 == 2) {  // so that decoding rows count against the step's
    config.max_num_batched_tokens = 512;
    config.max_model_len = 1536;
  }
  if (method != DraftMethod::kDraftModel) config.max_draft_len = config.max_model_len;
  if (method == DraftMethod::kDraftModel && layers == Layers::kSliding) config.max_draft_len = 300;
  return config;
}

// With a token budget that changes from step to step.
EngineConfig large_step_config(DraftMethod method, Layers layers, uint64_t seed) {
  EngineConfig config = world_config(method, layers, seed);
  config.max_num_batched_tokens = seed % 3 == 1 ? 5001 : 8192;
  config.max_model_len = 10240;
  config.max_draft_len = method == DraftMethod::kDraftModel ? 9000 : config.max_model_len;
  return config;
}

CacheSizes world_sizes(const EngineConfig& config, Layers layers, uint64_t seed) {
  const auto below = [&](int limit) { return static_cast<int>(seed % limit); };
  CacheSizes sizes{config.max_model_len / kPageTokens + below(17)};
  if (layers == Layers::kRecurrent) sizes.states = 1 + below(13);
  if (layers != Layers::kSliding) return sizes;
  constexpr int kWindows[] = {8, 1, 16, 100, 47};
  sizes.window = kWindows[below(5)];
  sizes.sliding_pages = most_sliding_pages(config, sizes.window) + below(11) * below(4);
  if (below(4) != 3) sizes.kv_pages *= 3;  // so that either pool may be the first to run short
  return sizes;
}

// One scheduler and its clients. It throws at the first thing that goes wrong.
class World {
 public:
  World(EngineConfig config, Layers layers, uint64_t seed, Events& events)
      : config_(std::move(config)),
        sizes_(world_sizes(config_, layers, seed)),
        scheduler_(config_, sizes_, fickle_costs()),
        device_(config_, sizes_, seed),
        random_(seed),
        events_(events) {}

  void run() {
    while (steps_ < kStepsOfTraffic || !open_.empty() || !in_flight_.empty()) {
      if (steps_ < kStepsOfTraffic && one_in(12)) arrive();
      if (!open_.empty() && one_in(40)) cancel_one();
      if (const auto plan = scheduler_.plan()) launch(*plan);
      ensure(open_.empty() || !in_flight_.empty(), "the scheduler is stuck");
      if (!in_flight_.empty() && !one_in(3)) retire();
    }
    const EngineLoad load = scheduler_.load();
    ensure(load.running + load.waiting + load.kv_tokens_in_use + load.sliding_tokens_in_use == 0,
           "slots or pages have leaked");
    events_.steps += steps_;
    events_.preemptions += load.preemptions;
    events_.recomputed += load.prefix_tokens_past_snapshot;
  }

 private:
  struct Client {
    Request request;
    std::vector<TokenId> text;  // the prompt, and the reply so far
    int left_in_cache = 0;      // tokens of the prompt, unless they have been evicted
    int scores = 0;
    Turn turn;
  };

  int below(size_t limit) { return static_cast<int>(random_() % limit); }
  bool one_in(size_t count) { return below(count) == 0; }

  void launch(const StepPlan& plan) {
    in_flight_.push_back(device_.run(plan));
    check_pause(plan);
    events_.saves += std::ssize(plan.saves);
    for (const Admission& admission : plan.admissions) {
      const auto first = std::ranges::find_if(plan.grants, [&](const PageGrant& grant) {
        return grant.is_sliding && grant.slot == admission.slot;
      });
      events_.far_hits += first != plan.grants.end() && first->first_index > 0 ? 1 : 0;
    }
    events_.takeovers += std::ranges::count_if(plan.admissions, [](const Admission& admission) {
      return admission.state != kNoState && admission.state == admission.snapshot;
    });
  }

  // A stream is a sequence that decoded in the step before too. It waits for no more prompt rows
  // than the other open requests bring.
  void check_pause(const StepPlan& plan) {
    for (const Admission& admission : plan.admissions) decoded_slots_.erase(admission.slot);
    const std::set<int> before = std::exchange(decoded_slots_, {});
    int streams = 0;
    for (const Decode& decode : plan.decodes) {
      decoded_slots_.insert(decode.slot);
      streams += before.contains(decode.slot) ? 1 : 0;
    }
    if (streams == 0) return;
    const int rows = count_rows(plan.prefills);
    ensure(rows <= (std::ssize(open_) - streams) * kTokensPerPrompt, "a stream pauses too long");
    events_.large_steps += rows > kTokensPerPrompt ? 1 : 0;
  }

  // Most prompts continue an earlier text, which is often cut within two tokens of a page's edge.
  // Some change one of its tokens, so that the same page follows different ones.
  Client make_client() {
    Client client;
    std::vector<TokenId>& text = client.text;
    if (!earlier_texts_.empty() && !one_in(4)) {
      text = earlier_texts_[below(earlier_texts_.size())];
      const int pages = sizes_.window > 0 ? 20 : 8;
      const size_t cut = one_in(2) ? below(pages) * kPageTokens + below(3) : below(2 * text.size());
      text.resize(std::min(text.size(), cut));
      const bool edits = !text.empty() && one_in(6);
      if (edits) text[below(text.size())] = below(kPaperVocab);
      client.left_in_cache = edits ? 0 : static_cast<int>(text.size()) - kPageTokens - 1;
    }
    const bool has_large_steps = config_.max_num_batched_tokens > kTokensPerPrompt;
    const int long_one_in = sizes_.window > 0 || has_large_steps ? 3 : 8;
    for (int more = one_in(2) ? 0 : below(one_in(long_one_in) ? config_.max_model_len : 50);
         more > 0 || text.empty(); --more) {
      text.push_back(below(kPaperVocab));
    }
    text.resize(std::min<size_t>(text.size(), config_.max_model_len - 1));
    return client;
  }

  // One prompt for up to three choices, of which some are bound to give the same reply. Few have a
  // priority or a salt.
  void arrive() {
    Client client = make_client();
    const int priority = one_in(4) ? below(3) - 1 : 0;
    const int choices = 1 + below(3);
    for (int choice = 0; choice < choices && open_.size() < kMaxOpenRequests; ++choice) {
      client.request = {.prompt = client.text,
                        .sampling = {.seed = random_() % 2, .stop_token_ids = {kStopToken}},
                        .max_tokens = one_in(2) ? kMaxReplyTokens : 1 + below(kMaxReplyTokens),
                        .max_draft_tokens = one_in(4) ? 0 : 1 + below(5),
                        .priority = priority,
                        .sibling_index = choice};
      if (one_in(5)) {
        client.request.prompt_logprobs = 0;
        if (one_in(2)) client.request.max_tokens = 0;
      }
      if (one_in(10)) add_paper_salt(client.request, 1 + below(2));
      client.turn = {priority, steps_ + sibling_delay(choice, config_.max_num_seqs),
                     scheduler_.add(client.request)};
      open_[client.turn.handle] = client;
    }
  }

  void cancel_one() {
    const auto victim = std::next(open_.begin(), below(open_.size()));
    scheduler_.cancel(victim->first);
    open_.erase(victim);
    ++events_.cancelled;
  }

  void retire() {
    for (const auto& [handle, output] : scheduler_.retire(in_flight_.front())) {
      Client& client = open_.at(handle);
      if (!(output.tokens.empty() ? receive_scores(client, output) : receive(client, output))) {
        continue;
      }
      events_.scored += client.request.prompt_logprobs ? 1 : 0;
      if (earlier_texts_.size() == 6) earlier_texts_.pop_front();
      earlier_texts_.push_back(std::move(client.text));
      open_.erase(handle);
      ++events_.finished;
    }
    in_flight_.pop_front();
    ++steps_;
    check_waiting();
  }

  // Whoever is first in turn gets its next token within the steps that its own prefill needs, at
  // half of each step's rows. So a request waits only for the work of those before it.
  void check_waiting() {
    if (open_.empty()) return;
    const Client& first = std::ranges::min_element(open_, [](const auto& one, const auto& other) {
                            return one.second.turn < other.second.turn;
                          })->second;
    const std::pair progress(first.turn.handle, first.text.size());
    steps_without_progress_ =
        progress == std::exchange(progress_, progress) ? steps_without_progress_ + 1 : 0;
    const int passes = traits_of(config_.speculation.method).has_own_prefill ? 3 : 2;
    const int rows = passes * static_cast<int>(first.text.size());
    const int least_budget = std::min(config_.max_num_batched_tokens, kTokensPerPrompt);
    ensure(steps_without_progress_ <= kStepsToMakeWay + ceil_div(rows, least_budget),
           "a request starves");
  }

  void count_cache_use(const Client& client, int cached_tokens) {
    ensure(config_.enable_prefix_caching || cached_tokens == 0, "a hit without a cache");
    events_.hits += cached_tokens > 0 ? 1 : 0;
    const bool may_hit = config_.enable_prefix_caching && !client.request.prompt_logprobs &&
                         client.request.cache_salt.empty();
    if (may_hit && cached_tokens < client.left_in_cache) ++events_.evicted;
  }

  int max_length(const Request& request) const {
    const int length = static_cast<int>(request.prompt.size()) + request.max_tokens.value_or(0);
    return std::min(length, config_.max_model_len);
  }

  int drafts_alone(const Client& client) const {
    if (is_head(config_.speculation.method) && client.text == client.request.prompt) return 0;
    const int end = std::min(max_length(client.request) - 1, config_.max_draft_len + 1);
    const int most =
        std::min(config_.speculation.max_drafts, client.request.max_draft_tokens.value_or(0));
    return std::clamp(end - static_cast<int>(client.text.size()), 0, most);
  }

  static bool awaits_scores(const Client& client) {
    return client.request.prompt_logprobs && client.scores + 1 < std::ssize(client.request.prompt);
  }

  // These two return whether the request is complete.
  static bool receive_scores(Client& client, const Output& output) {
    for (const PromptLogprobs& score : output.prompt_logprobs) {
      ensure(awaits_scores(client), "a score too many");
      const auto end = client.text.begin() + ++client.scores;
      ensure(score.rank == paper_rank({client.text.begin(), end}), "the score of another token");
    }
    const bool complete = client.request.max_tokens == 0 && !awaits_scores(client);
    ensure(output.finish.has_value() == complete, "scoring ended in the wrong place");
    return complete;
  }

  bool receive(Client& client, const Output& output) {
    ensure(!awaits_scores(client), "a token came before the prompt's last score");
    if (client.text == client.request.prompt) count_cache_use(client, output.cached_tokens);
    ensure(config_.speculation.adaptive || output.draft_tokens == drafts_alone(client),
           "a request got other drafts than it would alone");
    bool complete = false;
    for (const TokenId token : output.tokens) {
      ensure(!complete && token == paper_token(client.text, client.request.sampling.seed),
             "a request got another token than it would alone");
      client.text.push_back(token);
      complete = token == kStopToken || std::ssize(client.text) == max_length(client.request);
    }
    ensure(output.finish.has_value() == complete, "a reply ended in the wrong place");
    return complete;
  }

  EngineConfig config_;
  CacheSizes sizes_;
  Scheduler scheduler_;
  PaperDevice device_;
  std::mt19937_64 random_;
  Events& events_;
  std::deque<StepResult> in_flight_;
  std::map<RequestHandle, Client> open_;
  std::deque<std::vector<TokenId>> earlier_texts_;
  std::set<int> decoded_slots_;  // in the last plan
  int steps_ = 0;
  std::pair<RequestHandle, size_t> progress_;  // the first in turn, and its length
  int steps_without_progress_ = 0;
};

std::optional<int64_t> asked_steps() {
  const char* asked = std::getenv("OUTRIDER_SIMULATION_STEPS");
  return asked != nullptr ? std::optional<int64_t>(std::stoll(asked)) : std::nullopt;
}

void simulate(DraftMethod method, Layers layers) {
  const int64_t steps = asked_steps().value_or(kUsualSteps);
  Events events;
  for (uint64_t seed = 0; events.steps < steps; ++seed) {
    ASSERT_NO_THROW(World(world_config(method, layers, seed), layers, seed, events).run())
        << "seed " << seed;
  }
  for (const int64_t count : {events.finished, events.cancelled, events.preemptions, events.hits,
                              events.scored, events.evicted}) {
    EXPECT_GT(count, steps / 500);
  }
  EXPECT_EQ(events.saves > steps / 500 && events.takeovers > 0, layers == Layers::kRecurrent);
  EXPECT_EQ(events.far_hits > steps / 500, layers == Layers::kSliding);
  EXPECT_EQ(events.recomputed > 0, layers != Layers::kFull);
  if (!asked_steps()) return;
  std::cout << events.steps << " steps: " << events.finished << " finished, " << events.cancelled
            << " cancelled, " << events.preemptions << " preemptions, " << events.hits << " hits, "
            << events.evicted << " misses after eviction, " << events.saves << " snapshots, "
            << events.far_hits << " starts past a window\n";
}

class Simulation : public testing::TestWithParam<Layers> {};

TEST_P(Simulation, WithoutDrafts) { simulate(DraftMethod::kNone, GetParam()); }
TEST_P(Simulation, WithLookup) { simulate(DraftMethod::kNgram, GetParam()); }
TEST_P(Simulation, WithADraftModel) { simulate(DraftMethod::kDraftModel, GetParam()); }
TEST_P(Simulation, WithAChainHead) { simulate(DraftMethod::kEagle3, GetParam()); }
TEST_P(Simulation, WithABlockHead) { simulate(DraftMethod::kDflash, GetParam()); }

// Long prompts are slow to simulate, so the drafters take turns, for fewer steps.
TEST_P(Simulation, WithLargeSteps) {
  constexpr DraftMethod kMethods[] = {DraftMethod::kNone, DraftMethod::kNgram,
                                      DraftMethod::kDraftModel, DraftMethod::kEagle3,
                                      DraftMethod::kDflash};
  Events events;
  for (uint64_t seed = 0; events.steps < asked_steps().value_or(kUsualSteps) / 8; ++seed) {
    const EngineConfig config = large_step_config(kMethods[seed % 5], GetParam(), seed);
    ASSERT_NO_THROW(World(config, GetParam(), seed, events).run()) << "seed " << seed;
  }
  for (const int64_t count : {events.large_steps, events.preemptions, events.hits}) {
    EXPECT_GT(count, events.steps / 500);
  }
}

std::string name_of_layers(const testing::TestParamInfo<Layers>& test) {
  return std::array{"attention", "hybrid", "sliding"}[test.index];
}

INSTANTIATE_TEST_SUITE_P(, Simulation,
                         testing::Values(Layers::kFull, Layers::kRecurrent, Layers::kSliding),
                         name_of_layers);

}  // namespace
}  // namespace outrider
