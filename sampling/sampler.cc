#include "sampling/sampler.h"

#include <cmath>

#include "core/error.h"
#include "sampling/pipeline.h"
#include "sampling/slots.h"

namespace outrider {
namespace {

int max_rows(const SamplerOptions& options) {
  return options.max_sequences * (options.max_drafts + 1);
}

PipelineOptions pipeline_options(const SamplerOptions& options, int ranks) {
  require(options.max_slots > 0 && options.max_sequences > 0,
          "the sampler's max_slots and max_sequences must be positive");
  require(options.max_drafts >= 0 && options.max_drafts <= kMaxDrafts,
          "the sampler's max_drafts must be from 0 to ", kMaxDrafts, ", not ", options.max_drafts);
  const float draft_soft_cap = options.draft_soft_cap.value_or(0);
  require(std::isfinite(draft_soft_cap) && draft_soft_cap >= 0,
          "the sampler's draft_soft_cap must be finite and at least 0, not ", draft_soft_cap);
  return {options.vocab_size, options.shard, max_rows(options), ranks, options.soft_cap};
}

struct SamplerLayout {
  SamplerLayout(Arena& arena, const SamplerOptions& options)
      : table{.shard = options.shard,
              .slots = arena.take<Slot>(options.max_slots),
              .marks = arena.take<MarkQuad>(options.max_slots *
                                            SlotTable::quads_per_slot(options.shard)),
              .biases = arena.take<float>(size_t{1} * options.max_slots * SlotTable::kBiasStride)},
        rows(arena.take<Row>(max_rows(options))),
        draft_rows(arena.take<Row>(size_t{1} * options.max_drafts * options.max_sequences)) {}

  SlotTable table;
  Row* rows;
  Row* draft_rows;  // [max_drafts, max_sequences], kept from draft() for the ratio rule
};

class ShardedSampler final : public Sampler {
 public:
  ShardedSampler(Device& device, Communicator& communicator, const SamplerOptions& options)
      : device_(device),
        options_(options),
        pipeline_(device, communicator, pipeline_options(options, communicator.size())),
        memory_(device, options) {}

  void admit(int slot, const SamplingParams& params, std::span<const TokenId> tokens,
             int prompt_length) override {
    validate(params, options_.vocab_size);
    require(slot >= 0 && slot < options_.max_slots, "slot ", slot, " is not below max_slots");
    require(prompt_length >= 0 && static_cast<size_t>(prompt_length) <= tokens.size(),
            "prompt_length is ", prompt_length, ", but there are ", tokens.size(), " tokens");
    fill_slot(device_, memory_->table, slot, {params, tokens, static_cast<size_t>(prompt_length)});
  }

  void draft(const DraftArgs& args) override {
    const int last_index = args.index + args.indices - 1;
    require(args.index >= 0 && last_index < options_.max_drafts, "draft index ", last_index,
            " is not below max_drafts");
    require(args.rows.count <= args.indices * options_.max_sequences,
            "more draft rows than max_sequences");
    require(args.indices == 1 || ((args.stages & kPenaltyStage) == 0 && !needs_draft_logits()),
            "penalties and the ratio rule need drafts to be picked one index at a time");
    const Intent intent = options_.draft_method == DraftSampleMethod::kGreedy
                              ? Intent{.greedy = true}
                              : intent_for(args.stages, Purpose::kDraft);
    Row* rows = memory_->draft_rows + args.index * options_.max_sequences;
    const float soft_cap = options_.draft_soft_cap.value_or(options_.soft_cap);
    pipeline_.pick(plan(args.rows, args.table, soft_cap, intent, rows), args.picks);
  }

  void verify(const VerifyArgs& args) override {
    require(args.sequences <= options_.max_sequences, "more sequences than max_sequences");
    const bool reports = (args.stages & kLogprobsStage) != 0;
    require(!reports || args.logprobs != nullptr, "the stages ask for logprobs, which is null");
    const Intent intent = intent_for(args.stages, Purpose::kBonus);
    const PlannedRows planned =
        plan(args.rows, args.table, options_.soft_cap, intent, memory_->rows, args.masks);
    pipeline_.pick(planned);
    const Chains chains{.rows = planned.rows,
                        .count = args.sequences,
                        .max_drafts = options_.max_drafts,
                        .first_row = args.first_row,
                        .drafts = args.drafts,
                        .verdicts = args.verdicts};
    if (intent.weighs && (args.stages & kMassStage) != 0 && options_.max_drafts > 0) {
      pipeline_.test_ratios(chains, planned.count, drafts_of(args));
    } else {
      pipeline_.match_drafts(chains);
    }
    if (reports) pipeline_.report_logprobs(planned, args.logprobs);
  }

  void probabilities(const ProbabilityArgs& args) override {
    const Intent intent{.stages = with_mass(args.stages), .weighs = true};
    const PlannedRows planned =
        plan(args.rows, args.table, options_.soft_cap, intent, memory_->rows);
    pipeline_.pick(planned);
    pipeline_.write_probabilities(planned, args.probabilities, args.rows.stride);
  }

  void score(const ScoreArgs& args) override {
    const PlanScoredRows pass{.input = args.rows,
                              .table = args.table,
                              .alternatives = args.alternatives,
                              .shard = options_.shard,
                              .soft_cap = SoftCap::at(options_.soft_cap),
                              .rows = memory_->rows};
    pipeline_.score(pipeline_.plan(pass, {args.rows.logits, args.rows.stride, args.rows.count}),
                    args.logprobs, args.token_ranks);
  }

  bool needs_draft_logits() const override {
    return outrider::needs_draft_logits(options_.rule, options_.draft_method);
  }

 private:
  Intent intent_for(SamplerStages stages, Purpose under_ratio_rule) const {
    if (options_.rule == VerificationRule::kCoupled) return {.stages = stages};
    return {.stages = stages, .weighs = true, .purpose = under_ratio_rule};
  }

  PlannedRows plan(const LogitRows& input, const TokenTable& table, float soft_cap,
                   const Intent& intent, Row* rows, const TokenMasks& masks = {}) {
    return pipeline_.plan(
        PlanSlotRows{input, table, memory_->table, SoftCap::at(soft_cap), intent, rows, masks},
        {input.logits, input.stride, input.count});
  }

  DraftRows drafts_of(const VerifyArgs& args) const {
    return {.rows = memory_->draft_rows,
            .row_pitch = options_.max_sequences,
            .logits = needs_draft_logits() ? args.draft_logits : nullptr,
            .logit_pitch = args.draft_rows,
            .stride = args.rows.stride,
            .unsampled = args.unsampled};
  }

  Device& device_;
  SamplerOptions options_;
  Pipeline pipeline_;
  Allocated<SamplerLayout> memory_;
};

}  // namespace

std::unique_ptr<Sampler> make_sampler(Device& device, Communicator& communicator,
                                      const SamplerOptions& options) {
  return std::make_unique<ShardedSampler>(device, communicator, options);
}

size_t sampler_memory_bytes(const SamplerOptions& options, int ranks) {
  return Pipeline::memory_bytes(pipeline_options(options, ranks)) +
         layout_bytes<SamplerLayout>(options);
}

}  // namespace outrider
