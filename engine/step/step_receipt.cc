#include "engine/step/step_receipt.h"

#include "core/for_each.h"

namespace outrider {

StepReceipt::StepReceipt(Device& device, const SpeculativeStep& step)
    : device_(device),
      step_(step),
      records_(device.allocate_pinned(step.records().size() * sizeof(StepRecord))),
      logprobs_(device.allocate_pinned(step.logprobs().size() * sizeof(Logprobs))),
      prompt_logprobs_(device.allocate_pinned(step.scorer().logprobs().size() * sizeof(Logprobs))),
      token_ranks_(device.allocate_pinned(step.scorer().token_ranks().size() * sizeof(int32_t))),
      arrived_(device.make_event()) {}

void StepReceipt::request(const StepPlan& plan, const StepShape& shape) {
  number_ = plan.number;
  decodes_ = plan.decodes.size();
  has_logprobs_ = plan.wants_logprobs;
  mask_reports_.clear();
  if (shape.constrained) mask_reports_ = step_.masks().reports();
  for_each(device_, static_cast<int>(decodes_),
           SendRecord{step_.records().data(), static_cast<StepRecord*>(records_.get())});
  if (has_logprobs_) {
    device_.copy(logprobs_.get(), step_.logprobs().data(), shape.rows * sizeof(Logprobs));
  }
  scored_rows_ = count_rows(plan.scored);
  const PromptScorer& scorer = step_.scorer();
  device_.copy(prompt_logprobs_.get(), scorer.logprobs().data(), scored_rows_ * sizeof(Logprobs));
  device_.copy(token_ranks_.get(), scorer.token_ranks().data(), scored_rows_ * sizeof(int32_t));
  arrived_->record();
}

StepResult StepReceipt::collect() const {
  arrived_->wait();
  StepResult result{.number = number_};
  for (const StepRecord& record : std::span(static_cast<StepRecord*>(records_.get()), decodes_)) {
    DecodeResult& decode = result.decodes.emplace_back();
    if (record.drafts < 0) continue;
    if (!mask_reports_.empty()) decode.masking = mask_reports_[result.decodes.size() - 1];
    decode.drafts = record.drafts;
    decode.accepted = record.accepted;
    decode.tokens.assign(record.tokens, record.tokens + record.accepted + 1);
    decode.grades.assign(record.grades.of, record.grades.of + record.proposed);
    if (!has_logprobs_) continue;
    const Logprobs* rows = static_cast<Logprobs*>(logprobs_.get()) + record.first_row;
    decode.logprobs.assign(rows, rows + decode.tokens.size());
  }
  result.scores.reserve(scored_rows_);
  for (size_t row = 0; row < scored_rows_; ++row) {
    result.scores.push_back({static_cast<Logprobs*>(prompt_logprobs_.get())[row],
                             static_cast<int32_t*>(token_ranks_.get())[row]});
  }
  return result;
}

}  // namespace outrider
