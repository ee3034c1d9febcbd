#pragma once

// Rows with their controls, and what the float64 reference expects of them.

#include <string>

#include "tests/sampling/reference.h"
#include "tests/sampling/rig.h"

namespace outrider {

struct RowCase {
  Logits logits;
  SamplingParams params;
  Tokens history{0};
  int prompt_length = 1;
};

// Flat, peaked, tied, masked or sorted logits.
Logits random_logits(int vocab_size, std::mt19937& random);

// A random mix of all controls. History, bias and stops fall on the row's likeliest tokens.
RowCase random_case(int vocab_size, std::mt19937& random);

// Checks a sampler's allowed set, probabilities, pick and logprobs for a batch of rows.
class CaseChecker {
 public:
  explicit CaseChecker(std::vector<RowCase> cases, float soft_cap = 0);

  void check(Device& device, Communicator& communicator, RigOptions options = {}) const;
  // At 1, 2 and 4 shards; the last has odd edges and strides.
  void check_at_all_shard_counts(DeviceKind kind) const;

  struct Expected {
    reference::Values raw;        // what logprobs report on
    reference::Values processed;  // before the filters
    reference::Values narrow;     // probabilities, with the filters a rounding error tighter
    reference::Values wide;       // and looser
    reference::Values scores;     // processed logits plus noise
    std::vector<TokenId> raw_ranking;
    double tolerance = 0;  // of a processed logit
  };

 private:
  std::vector<RowCase> cases_;
  float soft_cap_;
  std::vector<Expected> expected_;
};

}  // namespace outrider
