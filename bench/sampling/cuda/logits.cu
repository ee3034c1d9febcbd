#include "bench/sampling/workload.h"
#include "core/cuda/for_each.cuh"
#include "sampling/noise.h"

namespace outrider {
namespace {

struct FillLogits {
  static constexpr int kVocabSize = StepLogits::kVocabSize;
  static constexpr int kDrafts = StepLogits::kDrafts;

  RowShape shape;
  int sequences;
  float* target;
  float* draft;

  __device__ void operator()(int index) const {
    constexpr int64_t kShuffle = 100'003;  // a prime
    constexpr float kDraftError = 0.5F;
    const int row = index / kVocabSize;
    const int token = index % kVocabSize;
    const PhiloxWords bits = philox({static_cast<uint32_t>(index)}, 0);
    const float radius = sqrtf(-2 * logf((bits.words[0] + 1.0F) * 0x1p-32F));
    const float angle = bits.words[1] * 0x1p-31F;  // in units of pi
    const float rank = 1 + (token + 977 * row) * kShuffle % kVocabSize;
    target[index] = shape == RowShape::kFlat ? radius * cospif(angle) : 20 - 2 * logf(rank);

    const int sequence = row / (kDrafts + 1);
    const int place = row % (kDrafts + 1);
    if (place == kDrafts) return;
    draft[(place * sequences + sequence) * kVocabSize + token] =
        target[index] + kDraftError * radius * sinpif(angle);
  }
};

}  // namespace

StepLogits::StepLogits(Device& device, int batch, RowShape shape)
    : sequences(batch),
      target(device, size_t{kVocabSize} * rows()),
      draft(device, size_t{kVocabSize} * kDrafts * batch) {
  cuda_for_each(device, static_cast<int>(target.size()),
                FillLogits{shape, sequences, target.data(), draft.data()});
}

}  // namespace outrider
