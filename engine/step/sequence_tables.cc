#include "engine/step/sequence_tables.h"

namespace outrider {

SequenceTables::SequenceTables(Device& device, int slots, int max_length, bool has_sliding_layers)
    : token_stride_(max_length),
      page_stride_(ceil_div(max_length, kPageTokens)),
      tokens_(device, static_cast<size_t>(slots) * token_stride_),
      length_(device, slots),
      max_length_(device, slots),
      pages_(device, static_cast<size_t>(slots) * page_stride_) {
  if (has_sliding_layers) sliding_pages_ = {device, pages_.size()};
}

size_t SequenceTables::bytes(int slots, int max_length, bool has_sliding_layers) {
  const int page_tables = has_sliding_layers ? 2 : 1;
  return sizeof(int32_t) * slots *
         (max_length + page_tables * ceil_div(max_length, kPageTokens) + 2);
}

void SequenceTables::admit(const Admission& admission) {
  const size_t slot = admission.slot;
  const auto length = static_cast<int32_t>(admission.tokens.size());
  tokens_.upload(admission.tokens, slot * token_stride_);
  length_.upload({&length, 1}, slot);
  max_length_.upload({&admission.max_length, 1}, slot);
}

void SequenceTables::grant(const PageGrant& grant) {
  Buffer<int32_t>& table = grant.is_sliding ? sliding_pages_ : pages_;
  table.upload(grant.pages, static_cast<size_t>(grant.slot) * page_stride_ + grant.first_index);
}

}  // namespace outrider
