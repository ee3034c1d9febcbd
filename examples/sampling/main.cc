// Verifies three drafts against a target's logits, on the GPU if there is one.

#include <iostream>

#include "core/backend.h"
#include "core/buffer.h"
#include "sampling/primitives.h"

using namespace outrider;

std::unique_ptr<Device> device_on_own_stream();  // in cuda/own_stream.cc

namespace {

constexpr int kVocabSize = 1000;
constexpr int kDrafts = 3;
constexpr int kRows = kDrafts + 1;

std::unique_ptr<Device> open_device() {
#if OUTRIDER_WITH_CUDA
  if (survey_gpus().usable > 0) return device_on_own_stream();
#endif
  return make_device({.kind = DeviceKind::kCpu});
}

// A target that wants to say 10, 20, 30, 40.
std::vector<float> target_logits() {
  std::vector<float> logits(size_t{kRows} * kVocabSize);
  for (int row = 0; row < kRows; ++row) logits[row * kVocabSize + 10 * (row + 1)] = 12;
  return logits;
}

}  // namespace

int main() {
  const std::unique_ptr<Device> device = open_device();
  const std::unique_ptr<Communicator> lone_rank = make_communicator(*device);
  Primitives primitives(*device, *lone_rank,
                        {.vocab_size = kVocabSize, .shard = {0, kVocabSize}, .max_rows = kRows});

  // Any device pointers will do; a Buffer is merely a handy owner.
  const Controls request = controls_of({.temperature = 0.8F, .top_p = 0.9F, .seed = 7});
  const Buffer<Controls> controls(*device, std::vector{request});
  const Buffer<int32_t> position(*device, std::vector{41});
  const Buffer<float> logits(*device, target_logits());
  const Buffer<TokenId> drafts(*device, std::vector{10, 20, 999});
  const Buffer<Verdict> verdicts(*device, 1);

  primitives.verify_coupled({.logits = {logits.data(), kVocabSize, kRows},
                             .drafts = kDrafts,
                             .draft_tokens = drafts.data(),
                             .verdicts = verdicts.data()},
                            {controls.data(), position.data(), request.stages});

  const Verdict verdict = verdicts.download()[0];  // the first wait for the device
  std::cout << device->name() << ": accepted " << verdict.accepted << " drafts, then token "
            << verdict.next << '\n';
}
