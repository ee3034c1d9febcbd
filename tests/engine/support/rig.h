#pragma once

#include <map>
#include <optional>
#include <ostream>
#include <vector>

#include "engine/request.h"
#include "engine/step/worker.h"

namespace outrider {

// All that a client gets for one request.
struct Reply {
  std::vector<TokenId> tokens;
  std::vector<uint32_t> logprob_bits;  // tokens and logprobs, alternatives included
  std::vector<PromptLogprobs> prompt_logprobs;
  std::optional<FinishReason> finish;
  bool failed = false;
  // These may differ between runs that give the same answer.
  int steps = 0;
  int drafted = 0;
  int accepted = 0;
  int cached_tokens = 0;

  bool operator==(const Reply& other) const;
};

// In the form of Reply::logprob_bits.
std::vector<uint32_t> bits_of(std::span<const PromptLogprobs> scores);

std::ostream& operator<<(std::ostream& out, const Reply& reply);

// How requests reach the scheduler, and what it may use.
struct Traffic {
  bool one_at_a_time = false;
  int steps_between_arrivals = 0;
  std::optional<int> chunk_tokens;
  std::optional<int> kv_pages;               // also lowers max_model_len to fit
  std::optional<StepCosts> costs;            // for adaptive length, in place of measured ones
  bool prefix_caching = false;               // the cache lasts for one run
  std::optional<int> states;                 // at most the worker's
  std::function<void(StepPlan&)> edit_plan;  // before its launch
  // Shrinks the sliding pool to one sequence's most and this many pages.
  std::optional<int> spare_sliding_pages;
  std::optional<int> window;  // that the scheduler keeps, in place of the model's
  std::map<size_t, size_t>
      cancellations;  // the request that is cancelled before each of these steps
};

struct Outcome {
  std::vector<Reply> replies;
  int64_t preemptions = 0;
  int drafted = 0;
  int accepted = 0;
  int prefill_rows = 0;
  int drafter_prefill_rows = 0;
  int saves = 0;  // of snapshots
};

// Each reply's drafted and accepted tokens.
std::vector<std::pair<int, int>> acceptance_of(const Outcome& outcome);

// Options for tiny models. A draft folder turns speculation on.
EngineOptions tiny_options(const std::string& target, const std::string& draft = "",
                           int max_drafts = 4);

EngineConfig config_for(EngineOptions options, const Device& device, int ranks);

// One rank's Worker under a real Scheduler, with steps in flight as in the server. The scheduler is
// deterministic, so each rank of a test runs a copy of its own.
class Rig {
 public:
  Rig(Device& device, Communicator& communicator, EngineOptions options,
      const DrafterFactory& drafter_factory = make_drafter);
  Rig(Device& device, Communicator& communicator, EngineConfig config, SamplerStages default_stages,
      const DrafterFactory& drafter_factory = make_drafter);

  // Fails the test unless every slot and page has come back at the end.
  Outcome run(const std::vector<Request>& requests, const Traffic& traffic = {});

  Worker& worker() { return worker_; }

 private:
  EngineConfig config_;
  Worker worker_;
};

// Seeded ids that begin with `first`.
std::vector<TokenId> make_prompt(TokenId first, int length);

// Greedy and seeded requests under every sampling control, with prompts round the edges of pages
// and attention tiles. Request i's prompt begins with the token i.
std::vector<Request> varied_requests(int count, int max_tokens);

std::vector<Request> with_max_drafts(std::vector<Request> requests, int max_drafts);

}  // namespace outrider
