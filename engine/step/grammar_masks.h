#pragma once

// A step with a grammar has three parts, each a graph of its own:
//
//   device   draft, show_texts | target                   | verify, keep_forced_text
//   host                       | fill: a mask for each row
//
// The host learns the drafts after the first part, and fills the masks while the target runs.

#include "core/buffer.h"
#include "core/cpu/thread_pool.h"
#include "engine/step/constraint.h"

namespace outrider {

class GrammarMasks {
 public:
  GrammarMasks(Device& device, const EngineConfig& config, Range vocab_shard);

  static size_t device_bytes(const EngineConfig& config, Range vocab_shard);

  GrammarStore& grammars() { return grammars_; }
  // For every admission, with a grammar or without. Not capturable.
  void admit(const Admission& admission);

  // These three enqueue, and can be captured. `rows` counts the step's decoding rows.
  void draft_forced_text(const DraftStep& step);
  void show_texts(const DraftStep& step, const int32_t* verified, const int32_t* first_row);
  void keep_forced_text(const DraftStep& step, int rows, const int32_t* verified,
                        const int32_t* first_row, const Verdict* verdicts);

  // Follows the first part.
  void mark_texts_shown() { texts_shown_->record(); }
  // Follows the second part. Waits for the first, and enqueues the upload of the masks.
  void fill(std::span<const Decode> decodes, int rows);

  // In device memory, after fill().
  TokenMasks masks(int rows) const;
  // Of the latest fill(), for each of its decodes.
  const std::vector<MaskReport>& reports() const { return reports_; }
  // Grows while fill() advances. Any thread may read it.
  uint64_t sequences_masked() const { return sequences_masked_; }

 private:
  // One block of memory, so that one copy uploads it.
  struct Upload {
    Upload(void* memory, int rows);
    static size_t bytes(int rows, int masks, Range words);

    int32_t* mask_of_row;
    ForcedText* forced;
    uint32_t* masks;  // only the rows of sequences with a grammar have one
  };

  Device& device_;
  Range words_;
  int forced_tokens_;
  int vocab_size_;
  int threads_;
  GrammarStore grammars_;
  std::vector<std::unique_ptr<Constraint>> constraints_;  // by slot
  std::optional<ThreadPool> pool_;                        // from the first fill() on
  std::vector<MaskReport> reports_;
  std::atomic<uint64_t> sequences_masked_ = 0;
  Buffer<ForcedText> forced_of_slots_;
  Buffer<TextToMask> texts_;
  Memory texts_on_host_;
  std::unique_ptr<Event> texts_shown_;
  Buffer<std::byte> upload_;
  // The next fill() writes it only after an event that follows this one's copy.
  Memory upload_on_host_;
};

}  // namespace outrider
