#include "engine/step/worker.h"

#include <algorithm>

#include "engine/schedule/buckets.h"
#include "engine/step/cost_meter.h"
#include "engine/step/specs.h"

namespace outrider {

Worker::Worker(Device& device, Communicator& communicator, const EngineConfig& config,
               const DrafterFactory& drafter_factory)
    : device_(device),
      communicator_(communicator),
      config_(config),
      free_bytes_at_first_(device.memory().free_bytes),
      ops_(make_ops(device)),
      target_(backend(), target_spec(config)),
      sampler_(make_sampler(device, communicator, capped_sampler_options(config, target_))),
      drafter_(drafter_factory({backend(), *sampler_, target_, config_})),
      tables_(device, config.max_num_seqs, config.max_model_len, target_.sliding_kv().window > 0),
      step_(parts(), config),
      graphs_(device,
              [this](const StepShape& shape, StepPart part) { step_.enqueue(shape, part); }) {
  for (int i = 0; i < kMaxStepsInFlight; ++i) receipts_.emplace_back(device, step_);
}

CacheSizes Worker::cache_sizes_possible() {
  const SlidingKv sliding = target_.sliding_kv();
  const CacheCosts costs{target_.kv_bytes_per_token() - sliding.bytes_per_token +
                             (drafter_ ? drafter_->kv_bytes_per_token() : 0),
                         target_.state_bytes(), sliding.bytes_per_token, sliding.window};
  const bool are_given = config_.kv_cache_tokens > 0 &&
                         (costs.state_bytes == 0 || config_.recurrent_states > 0) &&
                         (costs.window == 0 || config_.sliding_cache_tokens > 0);
  return share_cache_memory(config_, costs, are_given ? 0 : gpu_bytes_for_caches());
}

size_t Worker::gpu_bytes_for_caches() {
  // Ranks that share a GPU must all have loaded before any of them looks at what is left.
  const Buffer<int32_t> barrier(device_, communicator_.size() + 1);
  communicator_.all_gather(barrier.data(), barrier.data() + 1, sizeof(int32_t));
  device_.synchronize();

  const MemoryInfo memory = device_.memory();
  const auto free_bytes = static_cast<double>(memory.free_bytes);
  const double allowed = gpu_share(config_) * static_cast<double>(memory.total_bytes) -
                         (static_cast<double>(free_bytes_at_first_) - free_bytes);
  const auto sharers = std::ranges::count(config_.devices, config_.gpu_of(communicator_.rank()));
  const double bytes = std::min(allowed, free_bytes) / static_cast<double>(sharers);
  return static_cast<size_t>(std::max(0.0, bytes - kGpuReserveBytes));
}

void Worker::start(CacheSizes sizes, SamplerStages default_stages) {
  cache_sizes_ = sizes;
  target_.allocate_kv(sizes.kv_pages, tables_.pages(),
                      {sizes.sliding_pages, tables_.sliding_pages()});
  target_.allocate_states(sizes.states);
  if (drafter_) drafter_->allocate_kv(sizes.kv_pages, tables_.pages());
  const SamplerStages plain = stages_for({}, config_.speculation.rule);
  for (int sequences = 0; !config_.enforce_eager && sequences < config_.max_num_seqs;) {
    sequences = sequence_bucket(sequences + 1, config_.max_num_seqs);
    const int depth = config_.speculation.max_drafts;
    for (const SamplerStages stages : {plain, default_stages}) {
      graphs_.get({sequences, depth, sequences * (depth + 1), stages});
      if (config_.speculation.adaptive) graphs_.get({sequences, 0, sequences, stages});
    }
  }
  device_.synchronize();
}

StepCosts Worker::measure_costs() {
  const int states = cache_sizes_.states > 0 ? cache_sizes_.states : config_.max_num_seqs;
  return measure_step_costs(parts(), step_, config_, std::min(states, config_.max_num_seqs));
}

const StepReceipt& Worker::launch(const StepPlan& plan) {
  for (const Admission& admission : plan.admissions) {
    tables_.admit(admission);
    target_.admit_state(admission.slot, admission.state, admission.snapshot,
                        admission.snapshot_position);
    sampler_->admit(admission.slot, admission.sampling, admission.tokens, admission.prompt_length);
    step_.masks().admit(admission);
    if (drafter_) drafter_->admit(admission);
  }
  for (const PageGrant& grant : plan.grants) tables_.grant(grant);
  if (!plan.drafter_prefills.empty()) drafter_->prefill(plan.drafter_prefills, tables_.tokens());

  StepShape shape{.sequences = static_cast<int>(plan.decodes.size()), .stages = plan.stages};
  for (const Decode& decode : plan.decodes) {
    shape.depth = std::max(shape.depth, decode.max_drafts);
    shape.constrained |= decode.constrained;
  }
  const bool replays = !config_.enforce_eager && plan.prefills.empty() && !plan.decodes.empty();
  if (replays) shape.sequences = sequence_bucket(shape.sequences, config_.max_num_seqs);
  shape.rows =
      plan.verify_rows > 0 ? std::min(plan.verify_rows, shape.all_rows()) : shape.all_rows();
  step_.set_inputs(plan, shape);
  if (!plan.decodes.empty() || !plan.prefills.empty()) enqueue_step(plan, shape, replays);

  StepReceipt& receipt = receipts_[plan.number % kMaxStepsInFlight];
  receipt.request(plan, shape);
  return receipt;
}

void Worker::enqueue_step(const StepPlan& plan, const StepShape& shape, bool replays) {
  const auto enqueue = [&](StepPart part) {
    if (replays) return graphs_.get(shape, part).replay();
    step_.enqueue(shape, part, {plan.prefills, plan.scored, plan.saves});
  };
  if (!shape.constrained) return enqueue(StepPart::kWhole);
  enqueue(StepPart::kDraft);
  step_.masks().mark_texts_shown();
  enqueue(StepPart::kTarget);
  step_.masks().fill(plan.decodes, shape.rows);
  enqueue(StepPart::kVerify);
}

}  // namespace outrider
