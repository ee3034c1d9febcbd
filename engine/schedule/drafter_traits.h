#pragma once

#include "engine/options.h"

namespace outrider {

// A draft model's first pass always reads the sequence's last two tokens. After a step that
// accepted every draft, the last draft has not been through the draft model, and this covers that
// case without a branch.
inline constexpr int kFirstPassRows = 2;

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
    case DraftMethod::kDraftModel:
      return {.has_own_prefill = true, .open_positions = kFirstPassRows};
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

// Draft heads draft from the target's hidden states (its features), and a draft model from tokens
// alone.
constexpr bool is_head(DraftMethod method) { return traits_of(method).reads_features; }

}  // namespace outrider
