#pragma once

#include <vector>

#include "engine/options.h"
#include "engine/request.h"
#include "engine/schedule/plan.h"

namespace outrider {

// A request's progress, as far as the host has heard.
struct Sequence {
  // Throws kInvalidArgument for a request that cannot be served.
  Sequence(RequestHandle request_handle, Request request, const EngineConfig& config);

  int length() const { return static_cast<int>(tokens.size()); }
  int unprefilled() const { return prefill_end - prefilled; }
  // Every step commits at least one token.
  bool needs_another_step() const { return !ended && length() + decodes_in_flight < max_length; }
  // For one more step, if every draft in flight is accepted.
  int pages_needed(const EngineConfig& config) const;

  // Takes in a step's tokens, up to the one that ends the reply.
  Output commit(const DecodeResult& result);

  RequestHandle handle;
  SamplingParams sampling;
  std::vector<TokenId> tokens;
  std::vector<TokenId> prediction;
  int prompt_length;
  int max_length;
  int max_drafts;
  bool ended = false;  // finished, failed or cancelled

  // While it has a slot.
  int32_t slot = kNoSlot;
  std::vector<int32_t> pages;
  int prefilled = 0;  // positions planned so far
  int prefill_end = 0;
  bool has_features = false;  // an earlier step ran the row before its anchor, for a head to read
  // Unless a draft model has just drafted for it, that model's KV is good only up to here.
  bool drafter_is_current = false;
  int drafter_prefilled = 0;
  int decodes_in_flight = 0;
  int tokens_in_flight = 0;  // the most that those may commit
  uint64_t last_step = 0;    // the latest plan that names it
};

}  // namespace outrider
