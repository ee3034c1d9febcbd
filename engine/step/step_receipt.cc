#include "engine/step/step_receipt.h"

namespace outrider {

StepReceipt::StepReceipt(Device& device, const SpeculativeStep& step)
    : device_(device),
      step_(step),
      records_(device.allocate_pinned(step.records().size() * sizeof(StepRecord))),
      logprobs_(device.allocate_pinned(step.logprobs().size() * sizeof(Logprobs))),
      arrived_(device.make_event()) {}

void StepReceipt::request(const StepPlan& plan, const StepShape& shape) {
  number_ = plan.number;
  decodes_ = plan.decodes.size();
  has_logprobs_ = plan.wants_logprobs;
  device_.copy(records_.get(), step_.records().data(), decodes_ * sizeof(StepRecord));
  if (has_logprobs_) {
    device_.copy(logprobs_.get(), step_.logprobs().data(), shape.rows * sizeof(Logprobs));
  }
  arrived_->record();
}

StepResult StepReceipt::collect() const {
  arrived_->wait();
  StepResult result{.number = number_};
  for (const StepRecord& record : std::span(static_cast<StepRecord*>(records_.get()), decodes_)) {
    DecodeResult& decode = result.decodes.emplace_back();
    if (record.drafts < 0) continue;
    decode.drafts = record.drafts;
    decode.accepted = record.accepted;
    decode.tokens.assign(record.tokens, record.tokens + record.accepted + 1);
    decode.grades.assign(record.grades.of, record.grades.of + record.proposed);
    if (!has_logprobs_) continue;
    const Logprobs* rows = static_cast<Logprobs*>(logprobs_.get()) + record.first_row;
    decode.logprobs.assign(rows, rows + decode.tokens.size());
  }
  return result;
}

}  // namespace outrider
