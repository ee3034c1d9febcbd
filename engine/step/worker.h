#pragma once

#include <functional>
#include <vector>

#include "engine/schedule/cache_sizes.h"
#include "engine/schedule/step_costs.h"
#include "engine/step/make_drafter.h"
#include "engine/step/step_receipt.h"

namespace outrider {

using DrafterFactory = std::function<std::unique_ptr<Drafter>(const DrafterParts&)>;

// Everything that one rank holds. It carries out plans.
class Worker {
 public:
  // Loads the models.
  Worker(Device& device, Communicator& communicator, const EngineConfig& config,
         const DrafterFactory& drafter_factory = make_drafter);
  Worker(const Worker&) = delete;

  // The pools that the config and the memory allow. All ranks call it, and all must then take the
  // smallest size of each.
  CacheSizes cache_sizes_possible();
  // Allocates the pools, and captures the graphs that most steps will need: without filters, and
  // with the sampler stages of the model's default sampling.
  void start(CacheSizes sizes, SamplerStages default_stages = 0);
  CacheSizes cache_sizes() const { return cache_sizes_; }
  size_t graph_shapes() const { return graphs_.shapes(); }
  // For adaptive length. Only after start(), and while no sequence has a slot.
  StepCosts measure_costs();

  // A plan may name only grammars that have been loaded here. Another thread may load them.
  GrammarStore& grammars() { return step_.masks().grammars(); }
  uint64_t sequences_masked() const { return step_.masks().sequences_masked(); }

  // Enqueues a step. Its receipt is reused kMaxStepsInFlight steps later. With a grammar, this
  // waits for the step's drafts.
  const StepReceipt& launch(const StepPlan& plan);

 private:
  size_t gpu_bytes_for_caches();
  void enqueue_step(const StepPlan& plan, const StepShape& shape, bool replays);
  Backend backend() const { return {device_, communicator_, *ops_}; }
  StepParts parts() { return {backend(), target_, drafter_.get(), *sampler_, tables_}; }

  Device& device_;
  Communicator& communicator_;
  EngineConfig config_;
  size_t free_bytes_at_first_;
  CacheSizes cache_sizes_;
  std::unique_ptr<Ops> ops_;
  Decoder target_;
  std::unique_ptr<Sampler> sampler_;
  std::unique_ptr<Drafter> drafter_;
  SequenceTables tables_;
  SpeculativeStep step_;
  GraphCache graphs_;
  std::vector<StepReceipt> receipts_;
};

}  // namespace outrider
