#pragma once

#include "engine/draft/drafter.h"
#include "engine/model/batch_buffers.h"

namespace outrider {

// Drafts with a smaller model that has the target's tokenizer, one token for each pass.
class DraftModel final : public Drafter {
 public:
  // spec.max_logit_rows is the most sequences in a step.
  DraftModel(const Backend& backend, Sampler& sampler, const DecoderSpec& spec, int max_drafts);

  size_t kv_bytes_per_token() const override { return decoder_.kv_bytes_per_token(); }
  void allocate_kv(int pages, PageTable table) override { decoder_.allocate_kv(pages, table); }
  void prefill(std::span<const Chunk> chunks, const TokenTable& table) override;
  DraftLogits propose(const DraftStep& step) override;

 private:
  Device& device_;
  Sampler& sampler_;
  Decoder decoder_;
  BatchBuffers batch_;
  Buffer<int32_t> last_row_;
  Buffer<int32_t> last_slot_;
  Buffer<int32_t> last_position_;
  Buffer<Pick> picks_;
  int rows_per_pass_;
  MatrixBuffer logits_;  // of every pass if the sampler will need them again, else of the latest
};

}  // namespace outrider
