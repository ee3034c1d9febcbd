#pragma once

#include "engine/options.h"

namespace outrider {

// All that the scheduler has to know of a method.
struct DrafterTraits {
  // It drafts from the target's hidden states, which the step before must have left for it. Its KV
  // is written along with the target's.
  bool reads_features = false;
  // It runs over the tokens by itself, and only when told to, so its KV may lag behind.
  bool has_own_prefill = false;
  // Its KV at a position depends on this many later tokens.
  int tokens_ahead = 0;
  // How many of a sequence's last positions the next step may have to run, and so write: the
  // anchor, and for a drafter with a model the one before it.
  int open_positions = 1;
};

constexpr DrafterTraits traits_of(DraftMethod method) {
  switch (method) {
    case DraftMethod::kDraftModel: return {.has_own_prefill = true, .open_positions = 2};
    case DraftMethod::kMtp:
    case DraftMethod::kEagle3:
      return {.reads_features = true, .tokens_ahead = 1, .open_positions = 2};
    case DraftMethod::kDflash:
    case DraftMethod::kDspark: return {.reads_features = true, .open_positions = 2};
    case DraftMethod::kNone:
    case DraftMethod::kNgram: break;
  }
  return {};
}

}  // namespace outrider
