#include <flashinfer/air_top_p.cuh>
#include <flashinfer/sampling.cuh>

#include "bench/sampling/flashinfer.h"
#include "core/cuda/check.h"
#include "core/cuda/device.h"

namespace outrider {
namespace {

namespace theirs = flashinfer::sampling;

constexpr int kVocabSize = StepLogits::kVocabSize;
constexpr int kDrafts = StepLogits::kDrafts;
constexpr size_t kWorkspaceBytesPerRow = 128 << 10;
constexpr bool kDeterministic = false;  // the faster setting

}  // namespace

FlashInfer::FlashInfer(Device& device, const StepLogits& logits, float top_p)
    : device_(device),
      logits_(logits),
      top_p_(top_p),
      probabilities_(device, logits.target.size()),
      renormalized_(device, logits.target.size()),
      draft_probabilities_(device, logits.draft.size()),
      workspace_(device, logits.rows() * kWorkspaceBytesPerRow),
      drafts_(device, logits.sequences * kDrafts),
      tokens_(device, logits.rows()),
      counts_(device, 2 * logits.sequences),
      valid_(device, logits.rows()) {
  const int rows = logits.sequences * kDrafts;
  for (int row = 0; row < rows; ++row) {  // it wants them by sequence
    const size_t source = row % kDrafts * logits.sequences + row / kDrafts;
    device.copy(renormalized_.data() + size_t{kVocabSize} * row,
                logits.draft.data() + kVocabSize * source, kVocabSize * sizeof(float));
  }
  softmax(renormalized_.data(), probabilities_.data(), rows);
  check(theirs::TopPRenormProb<float>(probabilities_.data(), draft_probabilities_.data(), nullptr,
                                      rows, top_p, kVocabSize, as_cuda(device).stream()));
}

void FlashInfer::softmax(const float* logits, float* probabilities, int rows) {
  check(theirs::OnlineSoftmax<float>(
      const_cast<float*>(logits), probabilities, rows, kVocabSize, nullptr, 1, workspace_.data(),
      workspace_.size(), as_cuda(device_).overlaps_kernels(), as_cuda(device_).stream()));
}

void FlashInfer::reject(float* probabilities, uint64_t seed) {
  check(theirs::ChainSpeculativeSampling<float, TokenId>(
      draft_probabilities_.data(), drafts_.data(), probabilities, tokens_.data(), counts_.data(),
      counts_.data() + logits_.sequences, logits_.sequences, kDrafts, kVocabSize, kDeterministic,
      nullptr, seed, nullptr, 0, as_cuda(device_).stream()));
}

std::vector<FlashInferPipeline> FlashInfer::pipelines() {
  const cudaStream_t stream = as_cuda(device_).stream();
  const int rows = logits_.rows();
  float* logits = logits_.target.data();
  float* p = probabilities_.data();
  float* kept = renormalized_.data();
  const auto after_softmax = [=, this](auto rest) {
    return [=, this](uint64_t seed) {
      softmax(logits, p, rows);
      rest(seed);
    };
  };
  if (top_p_ == 1) {
    return {{"ChainSpeculativeSampling", true,
             after_softmax([=, this](uint64_t seed) { reject(p, seed); })},
            {"SamplingFromProb", false, after_softmax([=, this](uint64_t seed) {
               check(theirs::SamplingFromProb<float, TokenId>(
                   p, tokens_.data(), valid_.data(), nullptr, rows, kVocabSize, kDeterministic,
                   nullptr, seed, nullptr, 0, stream));
             })},
            {"SamplingFromLogits", false, [=, this](uint64_t seed) {
               check(theirs::SamplingFromLogits<float, TokenId>(logits, tokens_.data(), nullptr,
                                                                rows, kVocabSize, kDeterministic,
                                                                nullptr, seed, nullptr, 0, stream));
             }}};
  }
  return {
      {"TopPRenormProb+Chain", true, after_softmax([=, this](uint64_t seed) {
         check(theirs::TopPRenormProb<float>(p, kept, nullptr, rows, top_p_, kVocabSize, stream));
         reject(kept, seed);
       })},
      {"AirTopPRenormProb+Chain", true, after_softmax([=, this](uint64_t seed) {
         check(theirs::air_top_p::AirTopPRenormProb<kDeterministic, float>(
             p, kept, nullptr, rows, top_p_, kVocabSize, workspace_.data(), stream));
         reject(kept, seed);
       })},
      {"TopPSamplingFromProb", false, after_softmax([=, this](uint64_t seed) {
         check(theirs::TopPSamplingFromProb<float, TokenId>(
             p, tokens_.data(), valid_.data(), nullptr, nullptr, rows, top_p_, kVocabSize,
             kDeterministic, nullptr, seed, nullptr, 0, stream));
       })}};
}

}  // namespace outrider
