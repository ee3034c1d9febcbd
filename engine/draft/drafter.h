#pragma once

#include <span>

#include "engine/model/decoder.h"
#include "engine/options.h"
#include "engine/schedule/plan.h"
#include "sampling/sampler.h"

namespace outrider {

struct DraftGrades {
  Grade of[kMaxDrafts];
};

// The sequences that decode in one step. The counts are fixed in a graph; the arrays are on the
// device, with an entry for each sequence.
struct DraftStep {
  int sequences = 0;  // padding included
  int depth = 0;      // the most drafts that any of them may have
  SamplerStages stages = 0;
  const Decode* decodes = nullptr;
  int32_t* drafts = nullptr;  // how many are wanted; -1 for padding
  DraftGrades* grades = nullptr;
  uint8_t* looked_up = nullptr;  // how many leading drafts are in the table already, not sampled
  TokenTable table;

  OUTRIDER_PORTABLE int slot(int sequence) const { return decodes[sequence].slot; }
  OUTRIDER_PORTABLE int length(int sequence) const { return table.length[slot(sequence)]; }
  OUTRIDER_PORTABLE TokenId* tokens(int sequence) const { return table.of(slot(sequence)); }
};

// The logits that drafts were picked from, for the ratio rule: see VerifyArgs.
struct DraftLogits {
  const float* values = nullptr;
  int rows = 0;
};

// Proposes draft tokens. A poor draft costs time and never changes the answer. A drafting method
// overrides what it needs of the calls below, which come in this order. As it stands, this class
// does nothing, and leaves whatever lies in the table to be taken for drafts.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // A drafter's keys and values use the target's page numbers, in a pool of its own.
  virtual size_t kv_bytes_per_token() const { return 0; }
  virtual void allocate_kv(int /*pages*/, PageTable /*table*/) {}

  // These two are never captured. prefill() gives a draft model the tokens that it has missed.
  virtual void admit(const Admission& /*admission*/) {}
  virtual void prefill(std::span<const Chunk> /*chunks*/, const TokenTable& /*table*/) {}

  // Writes each sequence's drafts behind its committed tokens in the table, grades them, and
  // lowers the count where it has fewer. A step of depth 0 does not call it.
  virtual DraftLogits propose(const DraftStep& /*step*/) { return {}; }

  // Every step fills these taps for all of the target's rows, and then, once it has committed its
  // tokens, calls observe() with those rows.
  virtual std::span<const Tap> taps() const { return {}; }
  virtual void observe(const Batch& /*batch*/, const TokenTable& /*table*/) {}
};

// Passes every call on, for a drafter that adds something to another.
class DrafterWrapper : public Drafter {
 public:
  explicit DrafterWrapper(std::unique_ptr<Drafter> inner) : inner_(std::move(inner)) {}

  size_t kv_bytes_per_token() const override { return inner_->kv_bytes_per_token(); }
  void allocate_kv(int pages, PageTable table) override { inner_->allocate_kv(pages, table); }
  void admit(const Admission& admission) override { inner_->admit(admission); }
  void prefill(std::span<const Chunk> chunks, const TokenTable& table) override {
    inner_->prefill(chunks, table);
  }
  DraftLogits propose(const DraftStep& step) override { return inner_->propose(step); }
  std::span<const Tap> taps() const override { return inner_->taps(); }
  void observe(const Batch& batch, const TokenTable& table) override {
    inner_->observe(batch, table);
  }

 private:
  std::unique_ptr<Drafter> inner_;
};

// What every drafter with a model is made from.
struct DrafterParts {
  Backend backend;
  Sampler& sampler;
  const Decoder& target;
  const EngineConfig& config;
};

}  // namespace outrider
