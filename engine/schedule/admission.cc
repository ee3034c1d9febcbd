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

// Prompts of like length keep their order, so choices still find the first one's pages.
constexpr int kMuchShorter = 4;
constexpr int kMuchSmaller = 8;

// The slots and pages that there will be once some running sequences have left.
struct Vacancy {
  int slots;
  int pages;
  std::unordered_map<int32_t, int> leaving_holders;  // of shared pages

  void add(const Sequence& sequence, const KvPages& pool) {
    ++slots;
    ++pages;  // its spare one
    for (const int32_t page : sequence.pages) {
      const int holders = pool.holders(page);
      pages += holders == 1 || ++leaving_holders[page] == holders ? 1 : 0;
    }
  }
};

}  // namespace

// How many waiting sequences a step considers for the exceptions: more than one batch of siblings.
int Scheduler::lookahead() const { return 64 + config_.max_num_seqs; }

// Has sequences yield to waiting ones whose turn is earlier, if that lets those start. Returns the
// turn of the last that has been provided for: no later one may take what is freed.
std::optional<Turn> Scheduler::make_room() {
  if (waiting_.empty() || running_.empty() || running_.rbegin()->first < waiting_.begin()->first) {
    return std::nullopt;
  }
  Vacancy vacancy{slots_.available(), -pages_lacking() - static_cast<int>(running_.size())};
  for (const auto& [turn, sequence] : running_) {
    if (!sequence.needs_another_step()) vacancy.add(sequence, pages_);
  }
  const ShortLane lane = short_lane();
  std::optional<Turn> provided;
  auto victim = running_.rbegin();
  int rows = 0;
  int seen = 0;
  for (auto& [turn, sequence] : waiting_) {
    if (rows >= config_.max_num_batched_tokens || ++seen > lookahead()) break;
    if (running_.rbegin()->first < turn) break;
    if (lane.leader != nullptr && lane.leader->turn < turn && !may_join(lane, sequence)) continue;
    look_up(sequence);
    std::vector<Sequence*> yielding;
    const int needed = sequence.pages_to_start;
    const auto lacks_pages = [&] { return vacancy.pages < needed; };
    for (; vacancy.slots == 0 || lacks_pages(); ++victim) {
      if (victim == running_.rend() || victim->first < turn) return provided;
      Sequence& running = victim->second;
      // One that was let past keeps its slot, or it would have started in vain.
      const bool stays =
          running.has_passed && running.turn.priority == turn.priority && !lacks_pages();
      if (stays || !running.needs_another_step()) continue;
      vacancy.add(running, pages_);
      yielding.push_back(&running);
    }
    for (Sequence* running : yielding) running->is_yielding = true;
    --vacancy.slots;
    vacancy.pages -= needed + 1;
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
  // It is looked up once, and may have less left by now.
  if (!sequence.rows_to_prefill) sequence.note_cached(std::ssize(find_cached(sequence).pages));
  const Sequence& shortest = lane.running.empty() ? *lane.leader : *lane.running.front();
  return sequence.rows_to_prefill <= shortest.unprefilled() / kMuchShorter;
}

// A preempted sequence passes no other, since that one may be what it yielded to.
bool Scheduler::may_pass(const Sequence& sequence) const {
  const Sequence& first = waiting_.begin()->second;
  return &sequence == &first ||
         (sequence.turn.priority == first.turn.priority && !sequence.has_started());
}

void Scheduler::prefill_short_prompts(Planning& planning) {
  ShortLane lane = short_lane();
  if (lane.leader == nullptr) return;
  const int held_back = ceil_div(planning.prefill_room, 2);
  planning.prefill_room -= held_back;
  const auto joins = [&](Sequence& sequence) { return may_join(lane, sequence); };
  // Those that are much shorter than all in the lane, then the lane, and then others.
  if (!lane.running.empty()) start_out_of_turn(planning, joins);
  for (Sequence* sequence : std::exchange(lane.running, {})) advance(*sequence, planning);
  start_out_of_turn(planning, joins);
  planning.prefill_room += held_back;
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
  const int small = blocked->pages_to_start / kMuchSmaller;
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

Scheduler::CacheHit Scheduler::find_cached(const Sequence& sequence) const {
  CacheHit hit{pages_.find(sequence.tokens, reusable_pages(sequence), sequence.cache_salt)};
  hit.kv_end = static_cast<int>(hit.pages.size()) * kPageTokens;
  if (!is_recurrent_ || hit.pages.empty()) return hit;
  hit.branches = pages_.is_continued(hit.pages.back());
  while (!hit.pages.empty() && !states_.has_snapshot(pages_.prefix(hit.pages.back()))) {
    hit.pages.pop_back();
  }
  return hit;
}

// Also notes what it needs beside its cached pages.
Scheduler::CacheHit Scheduler::look_up(Sequence& sequence) const {
  CacheHit hit = find_cached(sequence);
  const auto held =
      std::ranges::count_if(hit.pages, [&](int32_t page) { return pages_.is_held(page); });
  sequence.pages_to_start = sequence.pages_needed(config_) - static_cast<int>(held);
  sequence.note_cached(std::ssize(hit.pages));
  return hit;
}

// Admits a waiting sequence and plans its first step, if there is room for it.
Scheduler::Entry Scheduler::start(Sequence& sequence, Planning& planning) {
  if (sequence.deferred_step == planning.plan.number) return Entry::kDeferred;
  if (slots_.available() == planning.reserved_slots || planning.admitted_ids >= kFullPlanIds) {
    return Entry::kNoRoom;
  }
  // A spare page for each running sequence keeps the newcomer from being preempted at once.
  const int room = pages_.available() - planning.reserved_pages - static_cast<int>(running_.size());
  // A long prompt that has to wait is not looked up again in every step.
  if (sequence.pages_to_start > room) return Entry::kNoRoom;
  CacheHit hit = look_up(sequence);
  if (defer(sequence, hit, planning)) return Entry::kDeferred;
  if (sequence.pages_to_start > room) return Entry::kNoRoom;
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
    sequence.kv_hit_end = hit.kv_end;
    sequence.kv_hit_branches = hit.branches;
  }
  if (!sequence.pages.empty()) plan.grants.push_back({sequence.slot, 0, sequence.pages});
  planning.admitted_ids +=
      sequence.tokens.size() + sequence.prediction.size() + sequence.sampling.stop_token_ids.size();
}

}  // namespace outrider
