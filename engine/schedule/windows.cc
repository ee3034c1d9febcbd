// The Scheduler's handling of sliding layers: which of their pages a sequence holds, and which the
// prefix cache keeps.
//
// A sequence holds the pages from the window of its next step's first row up to that step's last
// row. Ranks carry out plans in order, so a page that no later step reads can go to another
// sequence in the very next plan, even while a step that reads it is still in flight.
//
// A sequence can start from a cached prefix only if the sliding pages of the window before its end
// are cached too. Those are kept, in preference to others, before these resume points:
//   - near a prompt's end and at a reply's end, for the chat's next turn;
//   - where a waiting prompt parts from this one, or this one from a cached text;
//   - at intervals in a long prompt, as checkpoints.

#include <algorithm>
#include <utility>

#include "engine/ops/window_layout.h"
#include "engine/schedule/scheduler.h"

namespace outrider {
namespace {

// One window is kept for every so many windows' length of a long prompt.
constexpr int kWindowsPerCheckpoint = 8;

}  // namespace

// These two take the number of pages before a step's first row.
int Scheduler::first_sliding_page(int leading_pages) const {
  return first_kept_position(leading_pages * kPageTokens, window_) / kPageTokens;
}

Range Scheduler::sliding_pages_needed(const Sequence& sequence, int leading_pages) const {
  if (window_ == 0) return {};
  const int first = first_sliding_page(leading_pages);
  return {first, std::min(sequence.pages_needed(config_), first + most_sliding_pages_)};
}

// Drafts in flight only move the next step's first row on. This counts no page that is yet to be
// settled, so the window for resuming after the published pages stays whole.
Range Scheduler::sliding_pages_needed(const Sequence& sequence) const {
  const int settled = settled_pages(sequence);
  return sliding_pages_needed(sequence, sequence.unprefilled() > 0
                                            ? std::min(sequence.prefilled / kPageTokens, settled)
                                            : settled);
}

void Scheduler::release_behind_window(Sequence& sequence) {
  for (const int first = sliding_pages_needed(sequence).begin; sequence.sliding_begin < first;) {
    sliding_.release(sequence.sliding_pages[sequence.sliding_begin++]);
  }
}

void Scheduler::grant_sliding_pages(Sequence& sequence, StepPlan& plan) {
  std::vector<int32_t>& pages = sequence.sliding_pages;
  PageGrant grant{sequence.slot, static_cast<int32_t>(pages.size()), {}, true};
  while (std::ssize(pages) < sliding_pages_needed(sequence).end) {
    grant.pages.push_back(pages.emplace_back(sliding_.take()));
  }
  if (!grant.pages.empty()) plan.grants.push_back(std::move(grant));
}

// Releases the last page first, so that it is evicted first: an earlier resume point may share the
// other pages.
void Scheduler::release_window(Sequence& sequence) {
  keep_window(sequence, sequence.published_pages * kPageTokens, ResumePoint::kEnd);
  for (auto& pages = sequence.sliding_pages; std::ssize(pages) > sequence.sliding_begin;) {
    sliding_.release(pages.back());
    pages.pop_back();
  }
}

// Shortens a hit to the last page with a whole window of sliding pages up to it.
void Scheduler::find_window(CacheHit& hit) const {
  int index = static_cast<int>(hit.pages.size());
  while (index > first_sliding_page(static_cast<int>(hit.pages.size()))) {
    if (const auto page = sliding_.find(pages_.prefix(hit.pages[--index]))) {
      hit.sliding_pages.push_back(*page);
    } else {
      hit.pages.resize(index);
      hit.sliding_pages.clear();
    }
  }
  std::ranges::reverse(hit.sliding_pages);
}

// For a sequence that has just started, after the cached window in `pages`.
void Scheduler::resume_window(Sequence& sequence, std::vector<int32_t> pages, StepPlan& plan) {
  sequence.sliding_begin = first_sliding_page(sequence.published_pages);
  sequence.sliding_pages.assign(sequence.sliding_begin, kNoPage);
  sequence.last_resume_point = 0;
  if (pages.empty()) return;
  for (const int32_t page : pages) sliding_.share(sequence.sliding_pages.emplace_back(page));

  // The text's earlier ends belong to earlier turns of its chat, back to the last branch.
  for (int index = sequence.published_pages - 1; index >= 0; --index) {
    const auto page = sliding_.find(pages_.prefix(sequence.pages[index]));
    if (page && sliding_.point(*page) == ResumePoint::kBranch) {
      sequence.last_resume_point = (index + 1) * kPageTokens;
      break;
    }
    if (page) sliding_.supersede(*page);
  }
  // A point from which a second sequence starts is no longer one chat's own.
  if (sliding_.count_start(pages.back()) > 1) {
    keep_window(sequence, sequence.prefilled, ResumePoint::kBranch);
  } else if (sequence.prefilled >= lasting_prompt_end(sequence)) {
    keep_window(sequence, sequence.prefilled, ResumePoint::kEnd);
  } else {
    for (const int32_t page : pages) sliding_.keep(page, ResumePoint::kEnd, 0);
  }
  plan.grants.push_back({sequence.slot, sequence.sliding_begin, std::move(pages), true});
}

// The sequence still holds the window of every position in its chunk.
void Scheduler::keep_windows(const PlannedChunk& chunk) {
  Sequence& sequence = *chunk.sequence;
  const int interval = round_up(
      std::max(config_.max_num_batched_tokens, kWindowsPerCheckpoint * window_), kWindowUnitTokens);
  std::map<int, ResumePoint> points = {
      {chunk.positions.end / interval * interval, ResumePoint::kCheckpoint}};
  points[lasting_prompt_end(sequence)] = ResumePoint::kEnd;
  if (sequence.kv_hit_branches) points[sequence.kv_hit_end] = ResumePoint::kBranch;
  auto next = waiting_.begin();
  for (int seen = 0; seen < lookahead() && next != waiting_.end(); ++seen, ++next) {
    if (const auto position = parting(chunk, next->second))
      points[*position] = ResumePoint::kBranch;
  }
  for (const auto& [position, point] : points) {
    if (chunk.positions.contains(position - 1) &&
        position <= sequence.published_pages * kPageTokens) {
      keep_window(sequence, position, point);
    }
  }
}

// Has the prefix cache prefer the window before `position`. That saves the rows since the
// sequence's previous resume point.
void Scheduler::keep_window(Sequence& sequence, int position, ResumePoint point) {
  const Range pages{first_sliding_page(position / kPageTokens), position / kPageTokens};
  const int rows_saved = point == ResumePoint::kCheckpoint
                             ? 0
                             : position - std::exchange(sequence.last_resume_point, position);
  for (int index = pages.begin; index < pages.end; ++index) {
    sliding_.keep(sequence.sliding_pages[index], point, rows_saved / pages.size());
  }
}

}  // namespace outrider
