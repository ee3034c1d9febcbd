#pragma once

#include "core/buffer.h"
#include "sampling/sampler.h"

namespace outrider {

enum class RowShape : uint8_t {
  kPeaked,  // Zipf's law with exponent 2 in shuffled order: the best token has probability 0.61
  kFlat,    // standard normal logits
};

// The logits of one speculative step. The draft's are the target's plus normal noise.
struct StepLogits {
  static constexpr int kVocabSize = 151'936;
  static constexpr int kDrafts = 4;

  StepLogits(Device& device, int batch, RowShape shape);
  int rows() const { return sequences * (kDrafts + 1); }

  int sequences;
  Buffer<float> target;  // [sequences, kDrafts + 1, kVocabSize]
  Buffer<float> draft;   // [kDrafts, sequences, kVocabSize]
};

// A sampler that has drafted from some StepLogits, and is ready to verify any number of times.
class Verification {
 public:
  Verification(Device& device, const StepLogits& logits, VerificationRule rule);

  // Admits the sequences with consecutive seeds, and drafts for them.
  void prepare(SamplingParams params);
  void enqueue() { sampler_->verify(args_); }

  const std::vector<TokenId>& drafts() const { return drafts_; }  // [sequences, kDrafts]

 private:
  void draft(int index, std::vector<TokenId>& table);

  Device& device_;
  const StepLogits& logits_;
  VerificationRule rule_;
  std::unique_ptr<Communicator> communicator_;
  std::unique_ptr<Sampler> sampler_;
  Buffer<int32_t> table_, length_, slot_, position_, first_row_, draft_count_;
  Buffer<Verdict> verdicts_;
  Buffer<Logprobs> logprobs_;
  VerifyArgs args_;
  std::vector<TokenId> drafts_;
};

}  // namespace outrider
