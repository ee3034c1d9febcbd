// The Scheduler's choice of who starts, who gets the step's prefill rows, and who must yield.
//
// Sequences are served by their Turn. Two exceptions keep a short request from waiting for a long
// one, and neither can starve it:
//   - Much shorter prompts may take half of a step's prefill rows from the first in turn.
//   - Much smaller requests may pass one that waits for pages, which preempts them once that is all
//     it needs.

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "engine/ops/kv_layout.h"
#include "engine/schedule/scheduler.h"

namespace outrider {
namespace {

// Admissions carry whole prompts, cached or not. Once a plan holds this many ids it takes no more,
// which keeps it far below the largest message that a rank accepts.
constexpr size_t kFullPlanIds = size_t{1} << 24;

// Prompts of similar length keep their order, so a request's n choices hit the first one's pages.
constexpr int kMuchShorter = 4;
constexpr int kMuchSmaller = 8;

// Chat templates end a prompt with tokens that the next turn leaves out, such as "<think>\n".
constexpr int kRewrittenTokens = 8;

// The slots and pages that there will be once some running sequences have left.
struct Vacancy {
  int slots;
  PageCounts pages;
  PageCounts spare;  // of each sequence
  const KvPages& kv_pool;
  const SlidingPages& sliding_pool;
  std::unordered_map<int32_t, int> leaving_holders;  // of shared pages
  std::unordered_map<int32_t, int> leaving_sliding_holders;

  void add(const Sequence& sequence) {
    ++slots;
    pages = pages + spare +
            PageCounts{freed(sequence.pages, kv_pool, leaving_holders),
                       freed(sequence.held_sliding_pages(), sliding_pool, leaving_sliding_holders)};
  }

  template <class Pages>
  static int freed(std::span<const int32_t> held, const Pages& pool,
                   std::unordered_map<int32_t, int>& leaving) {
    return static_cast<int>(std::ranges::count_if(held, [&](int32_t page) {
      return pool.holders(page) == 1 || ++leaving[page] == pool.holders(page);
    }));
  }
};

}  // namespace

// How many waiting sequences a step considers for the exceptions: more than one batch of siblings.
int Scheduler::lookahead() const { return 64 + config_.max_num_seqs; }

// Marks running sequences for preemption where that lets a waiting sequence with an earlier turn
// start. Returns the last turn for which room was found: no later one may take what is freed.
std::optional<Turn> Scheduler::make_room(int token_budget) {
  if (waiting_.empty() || running_.empty() || running_.rbegin()->first < waiting_.begin()->first) {
    return std::nullopt;
  }
  Vacancy vacancy{slots_.available(), pages_left() - spare_pages(running_.size()), spare_pages(1),
                  pages_, sliding_};
  for (const auto& [turn, sequence] : running_) {
    if (!sequence.needs_another_step()) vacancy.add(sequence);
  }
  const ShortLane lane = short_lane();
  std::optional<Turn> provided;
  auto victim = running_.rbegin();
  int rows = 0;
  int seen = 0;
  for (auto& [turn, sequence] : waiting_) {
    if (rows >= token_budget || ++seen > lookahead()) break;
    if (running_.rbegin()->first < turn) break;
    if (lane.leader != nullptr && lane.leader->turn < turn && !may_join(lane, sequence)) continue;
    look_up(sequence);
    std::vector<Sequence*> yielding;
    const PageCounts needed = sequence.pages_to_start;
    const auto is_short = [&] { return needed.exceeds(vacancy.pages); };
    for (; vacancy.slots == 0 || is_short(); ++victim) {
      if (victim == running_.rend() || victim->first < turn) return provided;
      Sequence& running = victim->second;
      // A sequence that started out of turn keeps its slot, or it would have started in vain.
      const bool stays =
          running.has_passed && running.turn.priority == turn.priority && !is_short();
      if (stays || !running.needs_another_step()) continue;
      vacancy.add(running);
      yielding.push_back(&running);
    }
    for (Sequence* running : yielding) running->is_yielding = true;
    --vacancy.slots;
    vacancy.pages = vacancy.pages - needed - vacancy.spare;
    rows += std::max(1, sequence.rows_to_prefill.value_or(0));
    provided = turn;
  }
  return provided;
}

Scheduler::ShortLane Scheduler::short_lane() {
  ShortLane lane;
  for (auto& [turn, sequence] : running_) {
    if (!sequence.needs_another_step() || sequence.unprefilled() == 0) continue;
    if (lane.leader == nullptr) {
      lane.leader = &sequence;
    } else if (turn.priority == lane.leader->turn.priority &&
               sequence.unprefilled() <= lane.leader->unprefilled() / kMuchShorter) {
      lane.running.push_back(&sequence);
    }
  }
  std::ranges::stable_sort(lane.running, {}, &Sequence::unprefilled);
  return lane;
}

bool Scheduler::may_join(const ShortLane& lane, Sequence& sequence) const {
  if (sequence.turn.priority > lane.leader->turn.priority || !may_pass(sequence)) return false;
  // The prefix cache is asked only once, so rows_to_prefill may be too high by now.
  if (!sequence.rows_to_prefill) sequence.note_cached(std::ssize(find_cached(sequence).pages));
  const Sequence& shortest = lane.running.empty() ? *lane.leader : *lane.running.front();
  return sequence.rows_to_prefill <= shortest.unprefilled() / kMuchShorter;
}

// Whether a waiting sequence may start ahead of the queue's first. A preempted one may not, since
// it may have been preempted for that very sequence.
bool Scheduler::may_pass(const Sequence& sequence) const {
  const Sequence& first = waiting_.begin()->second;
  return &sequence == &first ||
         (sequence.turn.priority == first.turn.priority && !sequence.has_started());
}

void Scheduler::prefill_short_prompts(Planning& planning) {
  ShortLane lane = short_lane();
  if (lane.leader == nullptr) return;
  // These halves go before a round number of rows.
  const int lane_rows = planning.token_budget / 2;
  const int room = std::exchange(planning.prefill_room, lane_rows);
  const auto joins = [&](Sequence& sequence) { return may_join(lane, sequence); };
  // Those that are much shorter than all in the lane, then the lane, and then others.
  if (!lane.running.empty()) start_out_of_turn(planning, joins);
  for (Sequence* sequence : std::exchange(lane.running, {})) advance(*sequence, planning);
  start_out_of_turn(planning, joins);
  const int taken = lane_rows - planning.prefill_room;
  planning.prefill_room = std::max(room - taken, planning.token_budget - lane_rows);
}

void Scheduler::prefill_in_turn(Planning& planning) {
  auto waiting = waiting_.begin();
  const Sequence* blocked = nullptr;
  for (auto running = running_.begin(); planning.prefill_room > 0;) {
    const bool runs_out = running == running_.end();
    if (blocked == nullptr && waiting != waiting_.end() &&
        (runs_out || waiting->first < running->first)) {
      Sequence& sequence = waiting++->second;
      if (start(sequence, planning) == Entry::kNoRoom) blocked = &sequence;
    } else if (runs_out) {
      break;
    } else {
      advance(running++->second, planning);
    }
  }
  if (blocked == nullptr) return;
  const PageCounts wanted = blocked->pages_to_start;
  const int small =
      (wanted.sliding > sliding_.available() ? wanted.sliding : wanted.kv) / kMuchSmaller;
  start_out_of_turn(planning, [&](const Sequence& sequence) {
    return may_pass(sequence) && sequence.pages_needed(config_) <= small;
  });
}

void Scheduler::start_out_of_turn(Planning& planning, const std::function<bool(Sequence&)>& may) {
  auto next = waiting_.begin();
  for (int seen = 0; seen < lookahead() && next != waiting_.end(); ++seen) {
    if (planning.prefill_room == 0 || slots_.available() == 0) return;
    if (planning.last_provided && *planning.last_provided < next->first) return;
    const bool passes = next != waiting_.begin();
    Sequence& sequence = next++->second;
    if (may(sequence) && start(sequence, planning) == Entry::kStarted) sequence.has_passed = passes;
  }
}

// The cache keeps no logits, so rows that are yet to be scored must run.
int Scheduler::reusable_pages(const Sequence& sequence) const {
  const int settled = settled_pages(sequence);
  return sequence.is_scoring ? std::min(settled, sequence.scored / kPageTokens) : settled;
}

// The last page edge of a prompt that the chat's next turn is sure to share.
int Scheduler::lasting_prompt_end(const Sequence& sequence) const {
  const int lasting = sequence.prompt_length - kRewrittenTokens - drafter_.tokens_ahead;
  return lasting / kPageTokens * kPageTokens;
}

// The last page boundary in the chunk up to which `waiting` has the same tokens, if the two prompts
// diverge in this chunk.
std::optional<int> Scheduler::parting(const PlannedChunk& chunk, const Sequence& waiting) const {
  const Sequence& running = *chunk.sequence;
  const auto [begin, end] = chunk.positions;
  const int most = std::min(reusable_pages(waiting), settled_pages(running)) * kPageTokens;
  if (most <= begin || waiting.cache_salt != running.cache_salt) return std::nullopt;
  const auto first = running.tokens.begin();
  const auto last = first + std::min(most, end + kPageTokens) + drafter_.tokens_ahead;
  const auto equal = std::mismatch(first + begin, last, waiting.tokens.begin() + begin).first;
  const int position =
      (static_cast<int>(equal - first) - drafter_.tokens_ahead) / kPageTokens * kPageTokens;
  if (position <= begin || position > end) return std::nullopt;
  if (!std::equal(first, first + begin, waiting.tokens.begin())) return std::nullopt;
  return position;
}

Scheduler::CacheHit Scheduler::find_cached(const Sequence& sequence) const {
  CacheHit hit{pages_.find(sequence.tokens, reusable_pages(sequence), sequence.cache_salt)};
  hit.kv_end = static_cast<int>(hit.pages.size()) * kPageTokens;
  if ((!is_recurrent_ && window_ == 0) || hit.pages.empty()) return hit;
  hit.branches = pages_.is_continued(hit.pages.back());
  if (window_ > 0) find_window(hit);
  while (is_recurrent_ && !hit.pages.empty() &&
         !states_.has_snapshot(pages_.prefix(hit.pages.back()))) {
    hit.pages.pop_back();
  }
  return hit;
}

// As find_cached(), and notes in the sequence how many more pages and rows it needs.
Scheduler::CacheHit Scheduler::look_up(Sequence& sequence) const {
  CacheHit hit = find_cached(sequence);
  const auto held =
      std::ranges::count_if(hit.pages, [&](int32_t page) { return pages_.is_held(page); });
  const auto held_sliding = std::ranges::count_if(
      hit.sliding_pages, [&](int32_t page) { return sliding_.holders(page) > 0; });
  const Range sliding = sliding_pages_needed(sequence, static_cast<int>(hit.pages.size()));
  sequence.pages_to_start = {sequence.pages_needed(config_) - static_cast<int>(held),
                             sliding.size() - static_cast<int>(held_sliding)};
  sequence.note_cached(std::ssize(hit.pages));
  return hit;
}

// Admits a waiting sequence and plans its first step, if there is room for it.
Scheduler::Entry Scheduler::start(Sequence& sequence, Planning& planning) {
  if (sequence.deferred_step == planning.plan.number) return Entry::kDeferred;
  if (slots_.available() == planning.reserved_slots || planning.admitted_ids >= kFullPlanIds) {
    return Entry::kNoRoom;
  }
  const PageCounts room = PageCounts{pages_.available(), sliding_.available()} -
                          planning.reserved_pages - spare_pages(running_.size());
  // A long prompt that has to wait is not looked up again in every step.
  if (sequence.pages_to_start.exceeds(room)) return Entry::kNoRoom;
  CacheHit hit = look_up(sequence);
  if (defer(sequence, hit, planning)) return Entry::kDeferred;
  if (sequence.pages_to_start.exceeds(room)) return Entry::kNoRoom;
  admit(sequence, std::move(hit), planning);
  advance(sequence, planning);
  return Entry::kStarted;
}

void Scheduler::admit(Sequence& sequence, CacheHit hit, Planning& planning) {
  const int cached = static_cast<int>(hit.pages.size()) * kPageTokens;
  for (const int32_t page : hit.pages) pages_.share(page);
  if (config_.enable_prefix_caching && !sequence.has_started()) {
    counts_.prefix_queried_tokens += sequence.length();
    counts_.prefix_hit_tokens += cached;
    counts_.prefix_tokens_past_snapshot += hit.kv_end - cached;
  }
  if (!sequence.has_started()) sequence.first_started = planning.now;
  running_.insert(waiting_.extract(sequence.turn));
  sequence.start(slots_.take(), std::move(hit.pages));
  StepPlan& plan = planning.plan;
  plan.admissions.push_back({sequence.slot, sequence.tokens, sequence.prompt_length,
                             sequence.max_length, sequence.sampling, sequence.prediction,
                             sequence.grammar ? sequence.grammar->id : kNoGrammar});
  if (is_recurrent_) {
    const StatePool::Lease lease = states_.lend(prefix_at(sequence, cached));
    Admission& admission = plan.admissions.back();
    admission.state = sequence.state = lease.state;
    admission.snapshot = lease.snapshot;
    admission.snapshot_position = cached;
  }
  sequence.kv_hit_end = hit.kv_end;
  sequence.kv_hit_branches = hit.branches;
  if (window_ > 0) resume_window(sequence, std::move(hit.sliding_pages), plan);
  if (!sequence.pages.empty()) plan.grants.push_back({sequence.slot, 0, sequence.pages});
  planning.admitted_ids +=
      sequence.tokens.size() + sequence.prediction.size() + sequence.sampling.stop_token_ids.size();
}

}  // namespace outrider
