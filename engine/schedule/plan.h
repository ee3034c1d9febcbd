#pragma once

// What the scheduler tells the ranks, and what they answer.

#include <cstdint>
#include <span>
#include <vector>

#include "engine/grammar/grammar.h"
#include "engine/ops/batch.h"
#include "engine/ops/state_layout.h"
#include "engine/schedule/grades.h"
#include "sampling/params.h"

namespace outrider {

// Gives a slot to a sequence, new or preempted before.
struct Admission {
  int32_t slot = kNoSlot;
  std::vector<TokenId> tokens;  // the prompt, and the reply so far
  int32_t prompt_length = 0;
  int32_t max_length = 0;  // the device never lets the sequence pass it
  SamplingParams sampling;
  std::vector<TokenId> prediction;
  GrammarId grammar = kNoGrammar;  // every rank has loaded it
  // With recurrent layers: the state that it holds, and the snapshot that this starts as, which
  // may be the same one. Without a snapshot it starts at position 0.
  StateId state = kNoState;
  StateId snapshot = kNoState;
  int32_t snapshot_position = 0;
};

// Appends pages to a slot's row of a page table.
struct PageGrant {
  int32_t slot = kNoSlot;
  int32_t first_index = 0;
  std::vector<int32_t> pages;
  // The sliding layers' table. Its entries behind a sequence's window are stale, and never read.
  bool is_sliding = false;
};

// Rows of a prefill chunk that report the logprobs of the prompt's next token. There may be none.
struct ScoredChunk {
  int32_t slot = kNoSlot;
  Range positions;
  int32_t alternatives = 0;
};

template <class Chunks>
int count_rows(const Chunks& chunks) {
  int rows = 0;
  for (const auto& chunk : chunks) rows += chunk.positions.size();
  return rows;
}

struct Decode {
  int32_t slot = kNoSlot;
  int32_t max_drafts = 0;
  bool sampled = false;
  bool constrained = false;  // by a grammar

  bool operator==(const Decode&) const = default;
};

// Prefill stops one token short of a sequence's end, and unless it is scored it only writes keys
// and values. That last token is the anchor of the first decoding step, which may be in the same
// plan.
struct StepPlan {
  uint64_t number = 0;
  std::vector<Admission> admissions;
  std::vector<PageGrant> grants;
  std::vector<Chunk> prefills;
  std::vector<Chunk> drafter_prefills;  // what a draft model has yet to read
  std::vector<Decode> decodes;
  SamplerStages stages = 0;
  bool wants_logprobs = false;
  // If not 0, the target takes only this many decoding rows, and the device gives them to the
  // drafts that are likeliest to survive by these chances.
  int32_t verify_rows = 0;
  DraftChances chances;
  std::vector<ScoredChunk> scored;
  std::vector<StateSave> saves;  // inside the prefills; later plans may start from them
};

inline constexpr int kMaxMaskThreads = 8;  // in a GPU's rank

// How a sequence's grammar fared in one step.
struct MaskReport {
  int32_t rows = 0;          // that got a mask, from the anchor's on
  bool is_dead_end = false;  // the last of them allows no token
  int32_t masks = 0;         // filled in all, those that looked for forced text included
  float seconds = 0;         // of processor time
};

struct DecodeResult {
  int32_t drafts = 0;  // verified
  int32_t accepted = 0;
  // The accepted drafts, then the target's token. Empty if the sequence was at its max_length.
  // The last is kNoToken if the target's logits held no number.
  std::vector<TokenId> tokens;
  std::vector<Logprobs> logprobs;  // for each token, if the plan wanted any
  std::vector<Grade> grades;       // for each draft, verified or not
  MaskReport masking;
};

struct StepResult {
  uint64_t number = 0;
  std::vector<DecodeResult> decodes;   // in the plan's order
  std::vector<PromptLogprobs> scores;  // for each row of the plan's scored chunks
};

// The scheduler plans one step ahead, so that the device never waits for the host.
inline constexpr int kMaxStepsInFlight = 2;

}  // namespace outrider
