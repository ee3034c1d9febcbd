#pragma once

// Drives a Sampler as the engine does, from whole rows of logits on the host.

#include <functional>
#include <map>
#include <random>

#include "core/buffer.h"
#include "sampling/sampler.h"

namespace outrider {

using Logits = std::vector<float>;
using Tokens = std::vector<TokenId>;

// The logits that follow a slot's history.
using Model = std::function<Logits(int slot, const Tokens& history)>;

struct RigOptions {
  int vocab_size = 0;
  int slots = 1;
  int max_drafts = 0;
  VerificationRule rule = VerificationRule::kCoupled;
  DraftSampleMethod draft_method = DraftSampleMethod::kSample;
  float soft_cap = 0;
  bool aligned = true;  // as in the engine; otherwise shard edges and strides are odd
  int padding = 0;      // sequences before the real ones, whose rows hold NaN
  SamplerStages extra_stages = 0;
  bool graphs = false;
};

struct StepOptions {
  Model target;
  Model draft;
  std::function<int(int slot)> drafts;  // how many; max_drafts if empty
  // May replace the sampler's draft.
  std::function<TokenId(int slot, const Tokens& history, TokenId pick)> script;
};

struct Outcome {
  Tokens drafts;
  Verdict verdict;
  std::vector<Logprobs> logprobs;  // for each of the sequence's rows, if any request asks
};

class Rig {
 public:
  Rig(Device& device, Communicator& communicator, const RigOptions& options);

  Range shard() const { return shard_; }
  const Tokens& tokens(int slot) const { return tokens_[slot]; }

  // Slots run from their first admit() on, and must be admitted in order.
  void admit(int slot, const SamplingParams& params, const Tokens& tokens = {0},
             int prompt_length = 1);

  // These give one result for each running slot. Only step() advances them.
  std::vector<Pick> pick(const Model& model);
  std::vector<Logits> probabilities(const Model& model);  // this rank's columns
  std::vector<Outcome> step(const StepOptions& options);

 private:
  struct HostRow {
    int slot = kNoSlot;
    Tokens history;
  };

  std::vector<HostRow> last_rows() const;
  LogitRows upload(const std::vector<HostRow>& rows, const Model& model, Buffer<float>& logits,
                   int first_row = 0);
  std::vector<Pick> draft(const std::vector<HostRow>& rows, const Model& model, int index);
  std::vector<Tokens> propose(const StepOptions& options);
  void verify(const std::vector<Tokens>& drafts, const Model& target);
  void run(int call, const std::function<void()>& enqueue);
  SamplerStages stages() const;
  TokenTable table() const;

  Device& device_;
  RigOptions options_;
  Range shard_;
  int stride_;
  int sequences_;  // padding included
  int rows_;
  std::unique_ptr<Sampler> sampler_;
  std::vector<Tokens> tokens_;
  std::vector<SamplerStages> stages_;

  Buffer<float> logits_, draft_logits_;
  Buffer<int32_t> table_, length_, slot_, position_, first_row_, draft_count_;
  Buffer<Pick> picks_;
  Buffer<Verdict> verdicts_;
  Buffer<Logprobs> logprobs_;
  std::map<std::pair<int, SamplerStages>, std::unique_ptr<Graph>> graphs_;
};

Logits normal_logits(int vocab_size, float spread, std::mt19937& random);

// A model that gives each slot one row, whatever its history.
Model rows_by_slot(const std::vector<Logits>& rows);

// A model whose logits are a fixed random function of the last token. With `blur` it differs from
// the unblurred one by that much, as a draft model would.
Model chain_model(int vocab_size, float spread, float blur = 0);

}  // namespace outrider
