#pragma once

#include <memory>

#include "sampling/controls.h"
#include "sampling/sampler.h"

namespace outrider {

struct PrimitivesOptions {
  int vocab_size = 0;
  Range shard;         // this rank's ids; {0, vocab_size} on a lone rank
  int max_rows = 1;    // in one call
  float soft_cap = 0;  // as in SamplerOptions
};

// This rank's columns of some rows, in device memory, with any stride and alignment.
struct FloatRows {
  const float* values = nullptr;  // [count, stride]
  int stride = 0;
  int count = 0;
};

// The controls of a call's sequences, in device memory. Outside a verification, each row is a
// sequence of its own.
struct SequenceControls {
  const Controls* controls = nullptr;  // [sequences] from controls_of()
  const int32_t* position = nullptr;   // [sequences] each position has noise of its own
  SamplerStages stages = 0;            // the union of the controls' stages
};

struct TokenLogit {
  TokenId id = kNoToken;
  float logit = 0;
};

struct CategoricalArgs {
  FloatRows weights;          // need not sum to 1; only positive ones count
  SequenceControls controls;  // for the seeds and positions alone
  TokenId* tokens = nullptr;  // out [weights.count]; kNoToken if no weight is positive
  int tiles = 0;              // thread blocks per row; 0 chooses. The result is the same for any.
};

struct ChainArgs {
  FloatRows logits;  // [sequences, drafts + 1] the target's, from each sequence's position on
  int drafts = 0;
  const TokenId* draft_tokens = nullptr;  // [sequences, drafts]
  Verdict* verdicts = nullptr;            // out [sequences]
};

// The sampler's parts as stateless operations, for callers that keep their own history. Each only
// enqueues on the device's stream, and can be captured. All ranks make the same calls.
class Primitives {
 public:
  Primitives(Device& device, Communicator& communicator, const PrimitivesOptions& options);
  ~Primitives();

  // The largest logit of each row; ties go to the smallest id.
  void argmax(const FloatRows& logits, Pick* picks);
  // The k largest logits of each row as [logits.count, k], in that order, for k up to
  // kMaxListedTopK. A token at -inf is listed as kNoToken, and so is all of a row with NaN or +inf.
  void top_tokens(const FloatRows& logits, int k, TokenLogit* top);
  // A sample of each row after temperature and filters.
  void sample_token(const FloatRows& logits, const SequenceControls& controls, Pick* picks);
  // The distributions that sample_token draws from, as [logits.count, logits.stride].
  void probabilities(const FloatRows& logits, const SequenceControls& controls, float* out);

  // A sample in proportion to the weights.
  void sample_categorical(const CategoricalArgs& args);
  // A sample of max(p - q, 0), where p is the weights and q is laid out alike; of p if that is 0.
  void correct_residual(const CategoricalArgs& args, const float* draft_probabilities);
  // A sample of p without each row's `excluded` token; of p if nothing else is left.
  void correct_excluded(const CategoricalArgs& args, const TokenId* excluded);

  // Keeps drafts while they equal the argmax.
  void verify_greedy(const ChainArgs& args);
  // Keeps drafts while they equal what sample_token gives for the target at that position.
  void verify_coupled(const ChainArgs& args, const SequenceControls& controls);
  // Rejection sampling with its correction. The drafts are samples of `draft_logits`
  // [drafts, sequences, args.logits.stride] under the same controls, or were not sampled if null.
  void verify_stochastic(const ChainArgs& args, const SequenceControls& controls,
                         const float* draft_logits);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace outrider
