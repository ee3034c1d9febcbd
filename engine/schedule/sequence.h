#pragma once

#include <optional>
#include <vector>

#include "engine/options.h"
#include "engine/request.h"
#include "engine/schedule/mask_debt.h"
#include "engine/schedule/page_counts.h"
#include "engine/schedule/plan.h"
#include "engine/schedule/turn.h"

namespace outrider {

inline constexpr int32_t kNoPage = -1;

// A request's progress, as far as the host has heard.
struct Sequence {
  // Throws kInvalidArgument for a request that cannot be served.
  Sequence(RequestHandle request_handle, Request request, const EngineConfig& config);

  int length() const { return static_cast<int>(tokens.size()); }
  int unprefilled() const { return prefill_end - prefilled; }
  // Every decoding step commits at least one token.
  bool needs_decoding() const { return length() + decodes_in_flight < max_length; }
  bool needs_another_step() const {
    return !ended && !is_yielding && (is_scoring || needs_decoding());
  }
  bool has_started() const { return cached_tokens.has_value(); }
  // For one more step, if every draft in flight is accepted.
  int pages_needed(const EngineConfig& config) const;

  std::span<const int32_t> held_sliding_pages() const {
    return std::span(sliding_pages).subspan(sliding_begin);
  }

  void note_cached(ptrdiff_t cached_pages);
  // Starts over in a slot, from the pages that the prefix cache had for it.
  void start(int32_t given_slot, std::vector<int32_t> cached_pages);
  // Takes in a step's tokens, up to the one that ends the reply.
  Output commit(const DecodeResult& result);
  // Takes in the scores of the prefill rows from `first_position` on.
  Output commit(std::span<const PromptLogprobs> scores, int first_position);

  Turn turn;
  SamplingParams sampling;
  std::vector<TokenId> tokens;
  std::vector<TokenId> prediction;
  std::shared_ptr<const Grammar> grammar;
  MaskDebt mask_debt;
  std::string cache_salt;
  int prompt_length;
  int max_length;
  int max_drafts;
  bool ended = false;                // finished, failed or cancelled
  std::optional<int> cached_tokens;  // from its first start on
  std::chrono::steady_clock::time_point first_started;

  // Scoring goes on where it was after a preemption, so each token is reported once.
  bool is_scoring;  // until its last scored row is planned
  int prompt_alternatives;
  int scored = 0;  // positions planned so far

  // While it waits: the pages and prefill rows that it needs beyond its last prefix-cache hit.
  PageCounts pages_to_start;
  std::optional<int> rows_to_prefill;
  // The latest step in which its start was put off to wait for a snapshot, and that snapshot's
  // position.
  uint64_t deferred_step = 0;
  int awaited_position = 0;

  // While it has a slot.
  int32_t slot = kNoSlot;
  StateId state = kNoState;
  int kv_hit_end = 0;            // at its start; maybe past the snapshot or window it resumed from
  bool kv_hit_branches = false;  // another cached text goes on from there
  std::vector<int32_t> pages;
  int published_pages = 0;       // the leading ones, which other sequences may share
  int drafter_filled_pages = 0;  // the leading ones, which DrafterFill has seen to be full
  int prefilled = 0;             // positions cached or planned so far
  int prefill_end = 0;
  // With sliding layers: their pages, indexed like `pages`. It holds those from sliding_begin on.
  std::vector<int32_t> sliding_pages;
  int sliding_begin = 0;
  int last_resume_point = 0;        // the latest position whose window it has had the cache keep
  bool is_decoding = false;         // an earlier step ended its prefill
  bool drafter_is_current = false;  // its latest step drafts, and so leaves nothing to catch up on
  bool has_passed = false;          // it started before a waiting sequence whose turn is earlier
  bool is_yielding = false;         // it is preempted as soon as its steps in flight have retired
  int decodes_in_flight = 0;
  int tokens_in_flight = 0;  // the most that those may commit
  uint64_t last_step = 0;    // the latest plan that names it
};

}  // namespace outrider
