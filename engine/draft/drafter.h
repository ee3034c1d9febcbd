#pragma once

#include <span>

#include "engine/model/decoder.h"
#include "sampling/sampler.h"

namespace outrider {

// The sequences that decode in one step. The counts are fixed in a graph; the arrays are on the
// device.
struct DraftStep {
  int sequences = 0;  // padding included
  int depth = 0;      // the most drafts that any of them may have
  SamplerStages stages = 0;
  const int32_t* slot = nullptr;  // [sequences]
  int32_t* drafts = nullptr;      // [sequences] how many are wanted; -1 for padding
  TokenTable table;
};

// The logits that drafts were picked from, for the ratio rule: see VerifyArgs.
struct DraftLogits {
  const float* values = nullptr;
  int rows = 0;
};

// Guesses how sequences go on. A poor guess costs time and never changes the answer.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // A drafter's keys and values use the target's page numbers, in a pool of its own.
  virtual size_t kv_bytes_per_token() const = 0;
  virtual void allocate_kv(int pages, PageTable table) = 0;

  // Takes in prompt tokens of sequences that will want drafts. Never captured.
  virtual void prefill(std::span<const Chunk> chunks, const TokenTable& table) = 0;

  // Writes each sequence's drafts behind its committed tokens in the table, and lowers its count
  // where it has fewer. Only enqueues.
  virtual DraftLogits propose(const DraftStep& step) = 0;
};

}  // namespace outrider
