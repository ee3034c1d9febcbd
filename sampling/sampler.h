#pragma once

#include <memory>
#include <optional>
#include <span>

#include "core/device.h"
#include "distributed/communicator.h"
#include "sampling/params.h"

namespace outrider {

struct SamplerOptions {
  int vocab_size = 0;  // only ids below this can be picked
  Range shard;         // this rank's ids: ascending with the rank, maybe empty
  int max_slots = 1;
  int max_sequences = 1;  // in one call, padding included
  int max_drafts = 0;     // per sequence; a call has at most max_sequences * (max_drafts + 1) rows
  VerificationRule rule = VerificationRule::kCoupled;
  DraftSampleMethod draft_method = DraftSampleMethod::kSample;
  float soft_cap = 0;  // if positive, a logit x counts as soft_cap * tanh(x / soft_cap)
  std::optional<float> draft_soft_cap;  // in its place for a drafter's logits
};

// Every sequence's tokens, in device memory. Drafts follow the committed tokens.
struct TokenTable {
  TokenId* tokens = nullptr;  // [slots, stride]
  int32_t* length = nullptr;  // [slots] committed tokens
  int stride = 0;

  OUTRIDER_PORTABLE TokenId* of(int slot) const { return tokens + int64_t{slot} * stride; }
};

// This rank's columns of some rows of logits, in device memory. The sampler only reads them.
struct LogitRows {
  const float* logits = nullptr;  // [count, stride]; columns from shard.size() on are ignored
  int stride = 0;
  int count = 0;
  const int32_t* slot = nullptr;      // [count] kNoSlot for padding, whose logits may be anything
  const int32_t* position = nullptr;  // [count] of the row's input; it predicts the next one
};

// A token picked from a row. Its probability is exp(logit - logsumexp): over the whole vocabulary,
// after bias, penalties and temperature (1 for a greedy row), and before min_p, top_k and top_p.
// The id is kNoToken if any logit of the row is NaN or +inf, or if all are -inf.
struct Pick {
  TokenId id = kNoToken;
  float logit = 0;
  float logsumexp = 0;
};

struct DraftArgs {
  LogitRows rows;  // row s belongs to sequence s of the step
  int index = 0;   // which of the step's drafts this is, from 0
  TokenTable table;
  SamplerStages stages = 0;
  Pick* picks = nullptr;  // out [rows.count]
  // How many drafts of each sequence the rows hold, from `index` on, in any order. More than one
  // is refused with kPenaltyStage, and if Sampler::needs_draft_logits().
  int indices = 1;
};

struct Verdict {
  int32_t accepted = 0;     // drafts kept
  TokenId next = kNoToken;  // the token after them; kNoToken if that row has no Pick
};

// The sampler reads a row in groups: runs of token ids that start at multiples of this size,
// wherever the shard's edges lie.
inline constexpr int kGroupSize = 128;

// The 32-bit words of a whole vocabulary's token mask that a shard reads: those of the groups that
// it touches.
OUTRIDER_PORTABLE constexpr Range mask_words_of(Range shard) {
  constexpr int kGroupWords = kGroupSize / 32;
  if (shard.size() == 0) return {};
  return {shard.begin / kGroupSize * kGroupWords, ceil_div(shard.end, kGroupSize) * kGroupWords};
}

// Bars tokens row by row, as for a grammar. Token t is allowed if bit t % 32 of word t / 32 is set.
struct TokenMasks {
  static constexpr int32_t kUnmasked = -1;

  const uint32_t* words = nullptr;       // [masks, mask_words_of(shard).size()]
  const int32_t* mask_of_row = nullptr;  // [rows]; null if no row has one
};

struct VerifyArgs {
  // Sequence s has the rows from first_row[s] on: its anchor's, then one for each draft.
  LogitRows rows;
  int sequences = 0;
  const int32_t* first_row = nullptr;  // [sequences]
  const int32_t* drafts = nullptr;     // [sequences] how many; -1 for a padding sequence
  TokenTable table;
  // What draft() was given. Read only if Sampler::needs_draft_logits(), and null without drafts.
  const float* draft_logits = nullptr;  // [max_drafts, draft_rows, rows.stride]
  int draft_rows = 0;
  // Optional [sequences]: not 0 where the drafts were not the ones that draft() picked.
  const uint8_t* unsampled = nullptr;
  SamplerStages stages = 0;
  Verdict* verdicts = nullptr;   // out [sequences]
  Logprobs* logprobs = nullptr;  // out [rows.count], for committed rows of requests that ask
  TokenMasks masks;
};

struct ProbabilityArgs {
  LogitRows rows;
  TokenTable table;
  SamplerStages stages = 0;
  float* probabilities = nullptr;  // out [rows.count, rows.stride], this rank's columns
};

struct ScoreArgs {
  LogitRows rows;  // each is scored on the token that follows its input in the table
  TokenTable table;
  const int32_t* alternatives = nullptr;  // [rows.count], from 0 to kMaxTopLogprobs
  Logprobs* logprobs = nullptr;           // out [rows.count]
  int32_t* token_ranks = nullptr;         // out [rows.count], as PromptLogprobs::rank
};

// Picks and verifies tokens from logits that are split by vocabulary over the ranks. All ranks
// make the same calls and get the same results, which stay on the device.
class Sampler {
 public:
  virtual ~Sampler() = default;

  // Gives a slot to a request. `tokens` is its prompt and the reply so far. Not capturable.
  virtual void admit(int slot, const SamplingParams& params, std::span<const TokenId> tokens,
                     int prompt_length) = 0;

  // Picks one draft for each row. The caller writes it into the table.
  virtual void draft(const DraftArgs& args) = 0;

  // Decides how many drafts each sequence keeps, and the token after them. From here on these
  // count as history for the penalties; the caller writes the token and advances the length.
  virtual void verify(const VerifyArgs& args) = 0;

  // Writes out the distributions that verify() samples from, which it never does itself.
  virtual void probabilities(const ProbabilityArgs& args) = 0;

  // Reports the logprobs of given tokens, with the bits that verify() reports for picked ones. The
  // slots need not have been admitted.
  virtual void score(const ScoreArgs& args) = 0;

  virtual bool needs_draft_logits() const = 0;
};

std::unique_ptr<Sampler> make_sampler(Device& device, Communicator& communicator,
                                      const SamplerOptions& options);

// The device memory that make_sampler will allocate on one of `ranks` ranks.
size_t sampler_memory_bytes(const SamplerOptions& options, int ranks);

}  // namespace outrider
