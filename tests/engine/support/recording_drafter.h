#pragma once

#include <vector>

#include "engine/step/make_drafter.h"

namespace outrider {

struct DraftRecording {
  ModelShard shard;
  std::vector<float> logits;
  std::vector<TokenId> drafts;  // of the latest step
};

// Reads back what the real drafter has done. That takes an engine without graphs, with one slot,
// and with the ratio rule, under which every draft's logits are kept.
class RecordingDrafter final : public DrafterWrapper {
 public:
  RecordingDrafter(const DrafterParts& parts, DraftRecording& recording)
      : DrafterWrapper(make_drafter(parts)), device_(parts.backend.device), recording_(recording) {
    recording.shard = parts.target.shard();
  }

  DraftLogits propose(const DraftStep& step) override {
    const DraftLogits logits = DrafterWrapper::propose(step);
    const int drafts = read(step.drafts, 1)[0];
    if (drafts <= 0) return logits;
    recording_.drafts = read(step.table.tokens + read(step.table.length, 1)[0], drafts);
    const std::vector<float> rows = read(logits.values, drafts * recording_.shard.vocab_width);
    recording_.logits.insert(recording_.logits.end(), rows.begin(), rows.end());
    return logits;
  }

 private:
  template <class T>
  std::vector<T> read(const T* source, int count) {
    std::vector<T> values(count);
    device_.download(values.data(), source, count * sizeof(T));
    return values;
  }

  Device& device_;
  DraftRecording& recording_;
};

}  // namespace outrider
