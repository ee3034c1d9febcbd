#include "engine/draft/lookup.h"

#include <algorithm>

#include "core/for_each.h"
#include "engine/draft/lookup_search.h"

namespace outrider {
namespace {

constexpr int kMinMatchAlone = 2;
constexpr int kMinMatchBesideModel = 6;
constexpr int kPlacesPerLane = 16;
constexpr int kMaxLanes = 1024;

// The fallback still runs over the looked-up drafts, which keeps a draft model's KV right.
class Lookup final : public DrafterWrapper {
 public:
  Lookup(Device& device, const EngineConfig& config, std::unique_ptr<Drafter> fallback)
      : DrafterWrapper(fallback ? std::move(fallback) : std::make_unique<Drafter>()),
        device_(device),
        has_fallback_(config.speculation.method != DraftMethod::kNgram),
        stride_(config.max_model_len),
        predictions_(device, config.max_num_seqs),
        predicted_tokens_(device, lookup_memory_bytes(config) / sizeof(TokenId)),
        best_rank_(device, config.max_num_seqs) {}

  void admit(const Admission& admission) override {
    const Prediction prediction{static_cast<int32_t>(admission.prediction.size()),
                                admission.prompt_length};
    predictions_.upload({&prediction, 1}, admission.slot);
    predicted_tokens_.upload(admission.prediction, static_cast<size_t>(admission.slot) * stride_);
    DrafterWrapper::admit(admission);
  }

  DraftLogits propose(const DraftStep& step) override {
    const LookupTables tables{step, predictions_.data(), predicted_tokens_.data(),
                              best_rank_.data()};
    const int lanes = std::min(kMaxLanes, ceil_div(stride_, kPlacesPerLane));
    for_each(device_, step.sequences * lanes, SearchMatches{tables, lanes});
    for_each(
        device_, step.sequences,
        CopyMatch{tables, has_fallback_ ? kMinMatchBesideModel : kMinMatchAlone, has_fallback_});
    return DrafterWrapper::propose(step);
  }

 private:
  Device& device_;
  bool has_fallback_;
  int stride_;
  Buffer<Prediction> predictions_;
  Buffer<TokenId> predicted_tokens_;
  Buffer<uint64_t> best_rank_;
};

}  // namespace

std::unique_ptr<Drafter> make_lookup(Device& device, const EngineConfig& config,
                                     std::unique_ptr<Drafter> fallback) {
  return std::make_unique<Lookup>(device, config, std::move(fallback));
}

size_t lookup_memory_bytes(const EngineConfig& config) {
  return sizeof(TokenId) * config.max_num_seqs * config.max_model_len;
}

}  // namespace outrider
