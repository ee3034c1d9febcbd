#include "bench/sampling/workload.h"

namespace outrider {
namespace {

constexpr int kVocabSize = StepLogits::kVocabSize;
constexpr int kDrafts = StepLogits::kDrafts;
constexpr int kChainLength = kDrafts + 1;  // also a sequence's tokens: a prompt of one, and drafts

template <class Value>
Buffer<int32_t> tabulate(Device& device, int count, const Value& value) {
  std::vector<int32_t> values(count);
  for (int i = 0; i < count; ++i) values[i] = value(i);
  return {device, values};
}

}  // namespace

Verification::Verification(Device& device, const StepLogits& logits, VerificationRule rule)
    : device_(device),
      logits_(logits),
      rule_(rule),
      communicator_(make_communicator(device)),
      sampler_(make_sampler(device, *communicator_,
                            {.vocab_size = kVocabSize,
                             .shard = {0, kVocabSize},
                             .max_slots = logits.sequences,
                             .max_sequences = logits.sequences,
                             .max_drafts = kDrafts,
                             .rule = rule})),
      table_(device, logits.rows()),
      length_(device, std::vector(logits.sequences, 1)),
      slot_(tabulate(device, logits.rows(), [](int row) { return row / kChainLength; })),
      position_(tabulate(device, logits.rows(), [](int row) { return row % kChainLength; })),
      first_row_(tabulate(device, logits.sequences, [](int s) { return s * kChainLength; })),
      draft_count_(device, std::vector(logits.sequences, kDrafts)),
      verdicts_(device, logits.sequences),
      logprobs_(device, logits.rows()),
      args_{
          .rows = {logits.target.data(), kVocabSize, logits.rows(), slot_.data(), position_.data()},
          .sequences = logits.sequences,
          .first_row = first_row_.data(),
          .drafts = draft_count_.data(),
          .table = {table_.data(), length_.data(), kChainLength},
          .draft_logits = logits.draft.data(),
          .draft_rows = logits.sequences,
          .verdicts = verdicts_.data(),
          .logprobs = logprobs_.data()},
      drafts_(logits.sequences * kDrafts) {}

void Verification::prepare(SamplingParams params) {
  args_.stages = stages_for(params, rule_);
  std::vector<TokenId> table(table_.size());
  for (int slot = 0; slot < logits_.sequences; ++slot, ++params.seed) {
    sampler_->admit(slot, params, std::span(table).first(1), 1);
  }
  for (int index = 0; index < kDrafts; ++index) draft(index, table);
}

void Verification::draft(int index, std::vector<TokenId>& table) {
  const int sequences = logits_.sequences;
  const Buffer<int32_t> slot = tabulate(device_, sequences, [](int s) { return s; });
  const Buffer<int32_t> position(device_, std::vector(sequences, index));
  const Buffer<Pick> picks(device_, sequences);
  const float* logits = logits_.draft.data() + int64_t{index} * sequences * kVocabSize;
  sampler_->draft({.rows = {logits, kVocabSize, sequences, slot.data(), position.data()},
                   .index = index,
                   .table = args_.table,
                   .stages = args_.stages,
                   .picks = picks.data()});
  const std::vector<Pick> picked = picks.download();
  for (int s = 0; s < sequences; ++s) {
    ensure(picked[s].id != kNoToken, "a draft row has no token");
    table[s * kChainLength + 1 + index] = drafts_[s * kDrafts + index] = picked[s].id;
  }
  table_.upload(table);
}

}  // namespace outrider
