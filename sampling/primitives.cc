#include "sampling/primitives.h"

#include "core/buffer.h"
#include "sampling/passes/categorical.h"
#include "sampling/passes/plan.h"
#include "sampling/pipeline.h"

namespace outrider {
namespace {

constexpr Intent kGreedy{.greedy = true};

Intent weighing(const SequenceControls& controls) {
  return {.stages = with_mass(controls.stages), .weighs = true, .purpose = Purpose::kBonus};
}

void require_controls(const SequenceControls& controls) {
  require(controls.controls && controls.position, "sampling needs both controls and positions");
}

int count_sequences(const ChainArgs& args) {
  require(args.drafts >= 0 && args.drafts <= kMaxDrafts, "drafts must be from 0 to ", kMaxDrafts,
          ", not ", args.drafts);
  require(args.logits.count % (args.drafts + 1) == 0, args.logits.count,
          " rows are not a whole number of sequences with ", args.drafts, " drafts");
  return args.logits.count / (args.drafts + 1);
}

}  // namespace

struct Primitives::State {
  Device& device;
  PrimitivesOptions options;
  Pipeline pipeline;
  Buffer<Row> rows{device, static_cast<size_t>(options.max_rows)};
  Buffer<Row> draft_rows{device, rows.size()};

  // Fills in the rest of `plan`, and runs it.
  PlannedRows plan_rows(PlanPlainRows plan) {
    if (!plan.intent.greedy) require_controls(plan.controls);
    plan.shard = options.shard;
    plan.soft_cap = SoftCap::at(options.soft_cap);
    if (plan.sequences == 0) plan.sequences = plan.logits.count;
    if (plan.rows == nullptr) plan.rows = rows.data();
    return pipeline.plan(plan, plan.logits);
  }

  PlannedRows pick(const PlanPlainRows& plan, Pick* picks = nullptr) {
    const PlannedRows planned = plan_rows(plan);
    pipeline.pick(planned, picks);
    return planned;
  }

  Chains pick_chains(const ChainArgs& args, const SequenceControls& controls, Intent intent) {
    const int sequences = count_sequences(args);
    pick({.logits = args.logits,
          .controls = controls,
          .sequences = sequences,
          .chain_length = args.drafts + 1,
          .drafts = args.draft_tokens,
          .intent = intent});
    return {.rows = rows.data(),
            .count = sequences,
            .max_drafts = args.drafts,
            .verdicts = args.verdicts};
  }

  void race(StoredWeights weights) {
    const CategoricalArgs& args = weights.args;
    pipeline.require_fit(args.weights);
    require_controls(args.controls);
    weights.shard = options.shard;
    const Mailbox<Standing> winners = pipeline.winners(args.weights.count);
    device.fill(winners.own(0), 0, winners.part_bytes());
    pipeline.race(weights, winners.rows, args.tiles);
    for_each(device, winners.rows, CollectWinners{winners, args.tokens, weights.retries});
  }

  void correct(const CategoricalArgs& args, const float* subtracted, const TokenId* excluded) {
    const Purpose purpose = Purpose::kCorrection;
    race({.args = args, .purpose = purpose, .subtracted = subtracted, .excluded = excluded});
    race({.args = args, .purpose = purpose, .retries = true});
  }
};

Primitives::Primitives(Device& device, Communicator& communicator, const PrimitivesOptions& options)
    : state_(new State{device, options,
                       Pipeline(device, communicator,
                                {options.vocab_size, options.shard, options.max_rows,
                                 communicator.size(), options.soft_cap})}) {}

Primitives::~Primitives() = default;

void Primitives::argmax(const FloatRows& logits, Pick* picks) {
  state_->pick({.logits = logits, .intent = kGreedy}, picks);
}

void Primitives::top_tokens(const FloatRows& logits, int k, TokenLogit* top) {
  require(k >= 1 && k <= kMaxListedTopK, "k must be from 1 to ", kMaxListedTopK, ", not ", k);
  state_->pipeline.list_top_tokens(state_->plan_rows({.logits = logits, .intent = kGreedy}), k,
                                   top);
}

void Primitives::sample_token(const FloatRows& logits, const SequenceControls& controls,
                              Pick* picks) {
  state_->pick({.logits = logits, .controls = controls, .intent = {controls.stages}}, picks);
}

void Primitives::probabilities(const FloatRows& logits, const SequenceControls& controls,
                               float* out) {
  const PlannedRows planned =
      state_->pick({.logits = logits, .controls = controls, .intent = weighing(controls)});
  state_->pipeline.write_probabilities(planned, out, logits.stride);
}

void Primitives::sample_categorical(const CategoricalArgs& args) { state_->race({.args = args}); }

void Primitives::correct_residual(const CategoricalArgs& args, const float* draft_probabilities) {
  state_->correct(args, draft_probabilities, nullptr);
}

void Primitives::correct_excluded(const CategoricalArgs& args, const TokenId* excluded) {
  state_->correct(args, nullptr, excluded);
}

void Primitives::verify_greedy(const ChainArgs& args) {
  state_->pipeline.match_drafts(state_->pick_chains(args, {}, kGreedy));
}

void Primitives::verify_coupled(const ChainArgs& args, const SequenceControls& controls) {
  state_->pipeline.match_drafts(state_->pick_chains(args, controls, {controls.stages}));
}

void Primitives::verify_stochastic(const ChainArgs& args, const SequenceControls& controls,
                                   const float* draft_logits) {
  const Chains chains = state_->pick_chains(args, controls, weighing(controls));
  const DraftRows drafts{.rows = state_->draft_rows.data(),
                         .row_pitch = chains.count,
                         .logits = draft_logits,
                         .logit_pitch = chains.count,
                         .stride = args.logits.stride};
  if (draft_logits != nullptr) {
    state_->pick({.logits = {draft_logits, drafts.stride, args.drafts * chains.count},
                  .controls = controls,
                  .sequences = chains.count,
                  .intent = weighing(controls),
                  .rows = state_->draft_rows.data()});
  }
  state_->pipeline.test_ratios(chains, args.logits.count, drafts);
}

}  // namespace outrider
