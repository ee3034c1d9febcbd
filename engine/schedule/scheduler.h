#pragma once

// Continuous batching with chunked prefill, preemption by recomputation and a prefix cache. The
// engine calls plan() for the next step while the last one still runs, and retire() with each
// result. So the lengths here are up to one step old, and pages are reserved as if every draft in
// flight were accepted.
//
// plan() goes in this order:
//   1. Free the KV behind sliding windows, and preempt until the running sequences' pages fit.
//   2. Give each decoding sequence its pages, and set its rows aside.
//   3. Share the step's other rows among prompts, and admit waiting sequences (admission.cc).
//   4. Choose the recurrent states (snapshots.cc) or windows (windows.cc) to keep in the cache.
//   5. Choose the number of drafts (draft_policy.h).
//
// A sequence's Turn is its place in the queue, its slot is its row in the device's tables, and its
// anchor is its newest token, which has yet to go through the target. To yield is to be preempted,
// and to publish a KV page is to enter it in the prefix cache.

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <unordered_map>

#include "engine/schedule/cache_sizes.h"
#include "engine/schedule/draft_policy.h"
#include "engine/schedule/drafter_fill.h"
#include "engine/schedule/drafter_traits.h"
#include "engine/schedule/kv_pages.h"
#include "engine/schedule/load.h"
#include "engine/schedule/pool.h"
#include "engine/schedule/sequence.h"
#include "engine/schedule/sliding_pages.h"
#include "engine/schedule/state_pool.h"

namespace outrider {

// Decides what each step does. It knows no tensors, and no decision depends on the time.
class Scheduler {
 public:
  Scheduler(const EngineConfig& config, CacheSizes sizes, StepCosts costs = {});
  Scheduler(const Scheduler&) = delete;

  // Throws kInvalidArgument or kResourceExhausted, and then nothing has changed. A request that is
  // `held` has a place in the queue, but cannot start before resume().
  RequestHandle add(Request request, bool held = false);
  void resume(RequestHandle handle);
  void cancel(RequestHandle handle);

  // The next step, or nothing until a step retires or a request arrives. `now` is for
  // Output::first_started.
  std::optional<StepPlan> plan(std::chrono::steady_clock::time_point now = {});

  // Takes the result of the oldest step in flight.
  std::vector<std::pair<RequestHandle, Output>> retire(const StepResult& result);

  EngineLoad load() const;

 private:
  struct DecodeInFlight {
    Sequence* sequence;
    int max_drafts;
  };

  struct ScoringInFlight {
    Sequence* sequence;
    Range positions;
  };

  struct StepInFlight {
    std::vector<ScoringInFlight> scorings;
    std::vector<DecodeInFlight> decodes;
  };

  struct PlannedChunk {
    Sequence* sequence;
    Range positions;
  };

  struct CacheHit {
    std::vector<int32_t> pages;  // that the sequence can start from
    int kv_end = 0;              // the cached KV may reach further than any snapshot or window
    bool branches = false;       // another text goes on from kv_end
    std::vector<int32_t> sliding_pages;  // of the window before the end of `pages`
  };

  enum class Entry : uint8_t { kStarted, kDeferred, kNoRoom };

  // A plan in the making.
  struct Planning {
    StepPlan plan;
    int token_budget;
    int prefill_room;
    int drafter_room;
    std::vector<Sequence*> decoding;
    StepInFlight in_flight;
    size_t admitted_ids = 0;
    std::optional<Turn> last_provided;  // by make_room()
    std::chrono::steady_clock::time_point now;
    std::vector<PlannedChunk> chunks;
    int reserved_slots = 0;  // for sequences that wait for this step's snapshots
    PageCounts reserved_pages;
    // From reserve_decode_rows().
    int most_rows = INT32_MAX;  // of prompts and decoding together
    int joining_rows = 0;       // for each sequence whose prompt ends in this step
  };

  // The first prefilling sequence in turn, and the much shorter prompts that may take half of its
  // rows, the shortest first.
  struct ShortLane {
    Sequence* leader = nullptr;
    std::vector<Sequence*> running;
  };

  using Queue = std::map<Turn, Sequence>;

  // In admission.cc.
  int lookahead() const;
  std::optional<Turn> make_room(int token_budget);
  ShortLane short_lane();
  bool may_join(const ShortLane& lane, Sequence& sequence) const;
  bool may_pass(const Sequence& sequence) const;
  void prefill_short_prompts(Planning& planning);
  void prefill_in_turn(Planning& planning);
  void start_out_of_turn(Planning& planning, const std::function<bool(Sequence&)>& may);
  int reusable_pages(const Sequence& sequence) const;
  int lasting_prompt_end(const Sequence& sequence) const;
  std::optional<int> parting(const PlannedChunk& chunk, const Sequence& waiting) const;
  CacheHit find_cached(const Sequence& sequence) const;
  CacheHit look_up(Sequence& sequence) const;
  Entry start(Sequence& sequence, Planning& planning);
  void admit(Sequence& sequence, CacheHit hit, Planning& planning);

  // In snapshots.cc.
  bool defer(Sequence& sequence, const CacheHit& hit, Planning& planning) const;
  std::map<int, SnapshotKind> wanted_snapshots(const PlannedChunk& chunk) const;
  void plan_saves(Planning& planning);
  PrefixId prefix_at(const Sequence& sequence, int position) const;

  // In windows.cc.
  int first_sliding_page(int leading_pages) const;
  Range sliding_pages_needed(const Sequence& sequence, int leading_pages) const;
  Range sliding_pages_needed(const Sequence& sequence) const;
  void release_behind_window(Sequence& sequence);
  void grant_sliding_pages(Sequence& sequence, StepPlan& plan);
  void release_window(Sequence& sequence);
  void find_window(CacheHit& hit) const;
  void resume_window(Sequence& sequence, std::vector<int32_t> pages, StepPlan& plan);
  void keep_windows(const PlannedChunk& chunk);
  void keep_window(Sequence& sequence, int position, ResumePoint point);

  int token_budget() const;
  PageCounts pages_left() const;
  bool lacks_pages() const { return PageCounts().exceeds(pages_left()); }
  PageCounts spare_pages(size_t sequences) const;
  void advance(Sequence& sequence, Planning& planning);
  void grant_pages(Sequence& sequence, StepPlan& plan);
  bool prefill(Sequence& sequence, Planning& planning);
  static void score(Sequence& sequence, Planning& planning);
  bool prefill_drafter(Sequence& sequence, int end, Planning& planning);
  int drafts_possible(const Sequence& sequence) const;
  DecodeLoad decode_load(const Planning& planning) const;
  void reserve_decode_rows(Planning& planning) const;
  void plan_decodes(Planning& planning);
  void charge_for_masks(const StepResult& result);
  Output commit(Sequence& sequence, const DecodeResult& result);
  int settled_pages(const Sequence& sequence) const;
  void publish(Sequence& sequence, int page_count);
  void release_if_idle(Sequence& sequence);
  void release_idle();

  EngineConfig config_;
  DrafterTraits drafter_;
  DraftPolicy policy_;
  bool is_recurrent_;
  Pool slots_;  // no more than states, so a sequence with a slot can always get one
  StatePool states_;
  int window_;              // 0 without sliding layers
  int most_sliding_pages_;  // of one sequence
  SlidingPages sliding_;
  KvPages pages_;
  DrafterFill drafter_fill_;
  Queue running_;
  Queue waiting_;
  std::unordered_map<RequestHandle, Sequence*> queued_;  // all in those two
  std::map<RequestHandle, Sequence> held_;
  std::deque<StepInFlight> in_flight_;
  uint64_t retired_steps_ = 0;
  RequestHandle next_handle_ = 1;
  EngineLoad counts_;  // load() adds what the pools and the queue say
};

}  // namespace outrider
