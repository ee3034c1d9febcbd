#include "engine/schedule/scheduler.h"

#include <algorithm>
#include <utility>

#include "engine/ops/kv_layout.h"

namespace outrider {

Scheduler::Scheduler(const EngineConfig& config, CacheSizes sizes, StepCosts costs)
    : config_(config),
      drafter_(traits_of(config.speculation.method)),
      policy_(config, std::move(costs)),
      is_recurrent_(sizes.states > 0),
      slots_(is_recurrent_ ? std::min(config.max_num_seqs, sizes.states) : config.max_num_seqs),
      states_(sizes.states),
      window_(sizes.window),
      most_sliding_pages_(most_sliding_pages(config, sizes.window)),
      sliding_(sizes.sliding_pages),
      pages_(sizes.kv_pages, drafter_.tokens_ahead,
             [this](PrefixId prefix) {
               states_.forget(prefix);
               sliding_.forget(prefix);
             }),
      drafter_fill_(sizes.kv_pages) {
  static_assert(kMaxStepsInFlight == 2, "plan_decodes() counts on one earlier step at most");
  // With room for one whole sequence, the first in turn can always go on, by preempting the rest.
  ensure(sizes.kv_pages >= ceil_div(config.max_model_len, kPageTokens), "the KV pool is too small");
  ensure(sizes.sliding_pages >= most_sliding_pages_, "the sliding pool is too small");
}

RequestHandle Scheduler::add(Request request, bool held) {
  Sequence sequence(next_handle_, std::move(request), config_);
  if (load().waiting - slots_.available() >= config_.max_num_queued_reqs) {
    fail(ErrorCode::kResourceExhausted, "the queue is full (max_num_queued_reqs is ",
         config_.max_num_queued_reqs, ")");
  }
  held_.emplace(next_handle_, std::move(sequence));
  if (!held) resume(next_handle_);
  return next_handle_++;
}

void Scheduler::resume(RequestHandle handle) {
  auto entry = held_.extract(handle);
  if (!entry) return;
  entry.mapped().turn.step += retired_steps_;
  const Turn turn = entry.mapped().turn;
  queued_[handle] = &waiting_.emplace(turn, std::move(entry.mapped())).first->second;
}

void Scheduler::cancel(RequestHandle handle) {
  held_.erase(handle);
  const auto found = queued_.find(handle);
  if (found == queued_.end()) return;
  Sequence& sequence = *found->second;
  sequence.ended = true;
  if (sequence.slot != kNoSlot) return release_if_idle(sequence);
  queued_.erase(found);
  waiting_.erase(waiting_.find(sequence.turn));
}

std::optional<StepPlan> Scheduler::plan(std::chrono::steady_clock::time_point now) {
  if (in_flight_.size() == kMaxStepsInFlight) return std::nullopt;
  for (auto& [turn, sequence] : running_) release_behind_window(sequence);
  // Pages set aside for drafts in flight may turn out not to be needed, and a step in flight may
  // end a sequence. So nobody is preempted until all is known.
  if (lacks_pages() && !in_flight_.empty()) return std::nullopt;
  while (lacks_pages()) {
    Sequence& last = running_.rbegin()->second;
    last.is_yielding = true;
    release_if_idle(last);
  }

  const int budget = token_budget();
  Planning planning{.plan = {.number = retired_steps_ + in_flight_.size() + 1},
                    .token_budget = budget,
                    .prefill_room = budget,
                    .drafter_room = budget,
                    .last_provided = make_room(budget),
                    .now = now};
  if (planning.last_provided) release_idle();
  // Running sequences take their pages before any waiting one is admitted.
  for (auto& [turn, sequence] : running_) {
    if (sequence.unprefilled() == 0) {
      advance(sequence, planning);
    } else if (sequence.needs_another_step()) {
      grant_sliding_pages(sequence, planning.plan);
    }
  }
  reserve_decode_rows(planning);
  prefill_short_prompts(planning);
  prefill_in_turn(planning);
  const bool prefills = !planning.plan.prefills.empty() || !planning.plan.drafter_prefills.empty();
  if (!prefills && planning.plan.scored.empty() && planning.decoding.empty()) return std::nullopt;
  if (is_recurrent_ && config_.enable_prefix_caching) plan_saves(planning);
  if (window_ > 0 && config_.enable_prefix_caching) {
    for (const PlannedChunk& chunk : planning.chunks) keep_windows(chunk);
  }
  plan_decodes(planning);
  in_flight_.push_back(std::move(planning.in_flight));
  return std::move(planning.plan);
}

// Large steps get through prompts a little sooner, but pause the streams for longer. So while any
// sequence decodes, the budget follows the number of prompts that are left to prefill.
int Scheduler::token_budget() const {
  constexpr int kLeastTokensPerPrompt = 2048;
  constexpr int kPromptsToFillAStep = 4;
  const int most = config_.max_num_batched_tokens;
  int64_t prompts = std::ssize(waiting_);
  bool decodes = false;
  for (const auto& [turn, sequence] : running_) {
    if (!sequence.needs_another_step()) continue;
    prompts += sequence.unprefilled() > 0 ? 1 : 0;
    decodes |= sequence.unprefilled() == 0;
  }
  if (!decodes || prompts == 0) return most;
  const int each = std::max(kLeastTokensPerPrompt, ceil_div(most, kPromptsToFillAStep));
  return static_cast<int>(std::min<int64_t>(most, prompts * each));
}

// The free pages once every running sequence has those for its next step. Negative in a pool that
// is short.
PageCounts Scheduler::pages_left() const {
  PageCounts left{pages_.available(), sliding_.available()};
  for (const auto& [turn, sequence] : running_) {
    if (!sequence.needs_another_step()) continue;
    left.kv -=
        std::max(0, sequence.pages_needed(config_) - static_cast<int>(sequence.pages.size()));
    left.sliding -= std::max(
        0, sliding_pages_needed(sequence).end - static_cast<int>(sequence.sliding_pages.size()));
  }
  return left;
}

// A spare page for each running sequence keeps a newcomer from being preempted at once.
PageCounts Scheduler::spare_pages(size_t sequences) const {
  const auto count = static_cast<int>(sequences);
  return {count, window_ > 0 ? count : 0};
}

void Scheduler::advance(Sequence& sequence, Planning& planning) {
  if (!sequence.needs_another_step() || sequence.last_step == planning.plan.number) return;
  if (sequence.unprefilled() > 0 && planning.prefill_room == 0) return;
  sequence.last_step = planning.plan.number;
  if (sequence.length() > config_.max_draft_len) sequence.max_drafts = 0;
  grant_pages(sequence, planning.plan);
  grant_sliding_pages(sequence, planning.plan);
  if (!sequence.is_decoding && !prefill(sequence, planning)) return;
  planning.decoding.push_back(&sequence);
  planning.prefill_room = std::max(0, planning.prefill_room - planning.joining_rows);
}

void Scheduler::grant_pages(Sequence& sequence, StepPlan& plan) {
  PageGrant grant{sequence.slot, static_cast<int32_t>(sequence.pages.size())};
  while (std::ssize(sequence.pages) < sequence.pages_needed(config_)) {
    const int32_t page = pages_.take();
    drafter_fill_.clear(page);
    sequence.pages.push_back(page);
    grant.pages.push_back(page);
  }
  if (!grant.pages.empty()) plan.grants.push_back(std::move(grant));
}

// Whether the sequence can decode in this same step.
bool Scheduler::prefill(Sequence& sequence, Planning& planning) {
  if (const int rows = std::min(sequence.unprefilled(), planning.prefill_room); rows > 0) {
    const int begin = std::exchange(sequence.prefilled, sequence.prefilled + rows);
    planning.plan.prefills.push_back({sequence.slot, {begin, sequence.prefilled}});
    planning.chunks.push_back({&sequence, {begin, sequence.prefilled}});
    planning.prefill_room -= rows;
    // Every plan is carried out, in order, and a layer stores the KV of all its rows before any of
    // them attends. So even a sequence that starts in this step may share these pages.
    publish(sequence, std::min(sequence.prefilled / kPageTokens, settled_pages(sequence)));
  }
  if (sequence.is_scoring) score(sequence, planning);
  if (!sequence.needs_decoding()) return false;
  // A sequence decodes only once the draft model's KV covers its cached prefix, so a cache hit does
  // not change its drafts.
  const bool wants_drafts = sequence.max_drafts > 0 && policy_.is_drafting();
  if (wants_drafts && !prefill_drafter(sequence, sequence.prefilled, planning)) return false;
  if (sequence.unprefilled() > 0) return false;
  // A draft head needs the target's hidden states from the step before. A preempted sequence waits
  // a step for those, so preemption does not change its drafts.
  if (drafter_.reads_features && sequence.length() > sequence.prompt_length) {
    sequence.is_decoding = true;
    return false;
  }
  return true;
}

// Scores the rows that have just been planned. A prompt of one token has none, but still gets a
// chunk, whose result can end the request.
void Scheduler::score(Sequence& sequence, Planning& planning) {
  sequence.is_scoring = sequence.unprefilled() > 0;
  if (sequence.is_scoring && sequence.prefilled <= sequence.scored) return;
  const Range positions{sequence.scored, sequence.prefilled};
  sequence.scored = positions.end;
  planning.plan.scored.push_back({sequence.slot, positions, sequence.prompt_alternatives});
  planning.in_flight.scorings.push_back({&sequence, positions});
}

// Whether the drafter has all that it needs before `end`, after what this step has room for.
bool Scheduler::prefill_drafter(Sequence& sequence, int end, Planning& planning) {
  return !drafter_.has_own_prefill ||
         drafter_fill_.plan(sequence, end, planning.drafter_room, planning.plan.drafter_prefills);
}

int Scheduler::drafts_possible(const Sequence& sequence) const {
  if (!sequence.mask_debt.allows_drafts()) return 0;
  return drafter_.reads_features && !sequence.is_decoding ? 0 : sequence.max_drafts;
}

DecodeLoad Scheduler::decode_load(const Planning& planning) const {
  DecodeLoad load{.sequences = static_cast<int>(planning.decoding.size())};
  for (const Sequence* sequence : planning.decoding) {
    load.willing += drafts_possible(*sequence) > 0 ? 1 : 0;
    load.max_depth = std::max(load.max_depth, drafts_possible(*sequence));
    load.context_tokens += sequence->length();
    load.window_tokens += std::min(sequence->length(), window_);
  }
  return load;
}

// A GPU multiplies rows in large tiles, and tiles in waves: cuBLASLt gets 2,050 rows as 2,304.
// Prompts therefore get what decoding leaves of a round number of rows: a multiple of
// half the budget, which leaves them more than that half.
void Scheduler::reserve_decode_rows(Planning& planning) const {
  constexpr int kSmallestRoundedBudget = 512;
  const int budget = planning.token_budget;
  const bool has_prompts = !waiting_.empty() || planning.decoding.size() < running_.size();
  if (budget < kSmallestRoundedBudget || !has_prompts) return;
  const DecodeLoad load = decode_load(planning);
  const DraftChoice choice = policy_.expected(load);
  const int rows = choice.rows_for(load.sequences);
  planning.prefill_room = budget - rows % (budget / 2);
  planning.most_rows = rows + planning.prefill_room;
  planning.joining_rows = choice.rows > 0 ? 1 : choice.depth + 1;
}

void Scheduler::plan_decodes(Planning& planning) {
  const DecodeLoad load = decode_load(planning);
  DraftChoice choice = policy_.choose(load);
  StepPlan& plan = planning.plan;
  const int rows_left = planning.most_rows - count_rows(plan.prefills);
  if (config_.speculation.adaptive && !plan.prefills.empty() && rows_left > load.sequences &&
      rows_left < choice.rows_for(load.sequences)) {
    choice.rows = rows_left;
  }
  plan.verify_rows = choice.rows;
  if (choice.rows > 0) plan.chances = policy_.chances();

  if (!planning.decoding.empty()) counts_.draft_length = 0;
  for (Sequence* sequence : planning.decoding) {
    int drafts = std::min(drafts_possible(*sequence), choice.depth);
    if (drafts > 0 && choice.max_drafting-- <= 0) drafts = 0;
    if (drafts > 0 && !sequence->drafter_is_current) {
      // The step in flight has no drafts for this sequence, so the length after it is known.
      const int length = sequence->length() + sequence->decodes_in_flight;
      if (!prefill_drafter(*sequence, length - kFirstPassRows, planning)) drafts = 0;
    }
    counts_.draft_length = std::max(counts_.draft_length, drafts);
    sequence->drafter_is_current = drafts > 0;
    sequence->is_decoding = true;
    sequence->tokens_in_flight += drafts + 1;
    ++sequence->decodes_in_flight;
    planning.in_flight.decodes.push_back({sequence, drafts});
    plan.decodes.push_back({sequence->slot, drafts,
                            sequence->sampling.temperature >= kMinTemperature,
                            sequence->grammar != nullptr});
    plan.stages |= stages_for(sequence->sampling, config_.speculation.rule);
    plan.wants_logprobs |= sequence->sampling.logprobs.has_value();
  }
}

std::vector<std::pair<RequestHandle, Output>> Scheduler::retire(const StepResult& result) {
  ensure(!in_flight_.empty() && result.number == retired_steps_ + 1 &&
             result.decodes.size() == in_flight_.front().decodes.size(),
         "step ", result.number, "'s result does not fit its plan");
  std::vector<std::pair<RequestHandle, Output>> outputs;
  std::span<const PromptLogprobs> scores = result.scores;
  for (const auto& [sequence, positions] : in_flight_.front().scorings) {
    ensure(positions.size() <= std::ssize(scores), "step ", result.number, " lacks scores");
    if (!sequence->ended) {
      outputs.emplace_back(sequence->turn.handle,
                           sequence->commit(scores.first(positions.size()), positions.begin));
    }
    scores = scores.subspan(positions.size());
  }
  charge_for_masks(result);
  for (size_t i = 0; i < result.decodes.size(); ++i) {
    const auto [sequence, max_drafts] = in_flight_.front().decodes[i];
    sequence->tokens_in_flight -= max_drafts + 1;
    --sequence->decodes_in_flight;
    if (sequence->ended) continue;
    if (max_drafts > 0) policy_.observe(result.number, result.decodes[i], max_drafts);
    outputs.emplace_back(sequence->turn.handle, commit(*sequence, result.decodes[i]));
  }
  in_flight_.pop_front();
  ++retired_steps_;
  release_idle();
  return outputs;
}

void Scheduler::charge_for_masks(const StepResult& result) {
  const std::vector<DecodeInFlight>& decodes = in_flight_.front().decodes;
  std::map<const Grammar*, double> excess;
  for (size_t i = 0; i < decodes.size(); ++i) {
    excess[decodes[i].sequence->grammar.get()] +=
        std::max(0.0, MaskDebt::excess_seconds(result.decodes[i].masking));
  }
  for (size_t i = 0; i < decodes.size(); ++i) {
    Sequence& sequence = *decodes[i].sequence;
    sequence.mask_debt.charge(result.decodes[i].masking, excess[sequence.grammar.get()]);
  }
}

Output Scheduler::commit(Sequence& sequence, const DecodeResult& result) {
  Output output = sequence.commit(result);
  if (drafter_.has_own_prefill && !result.grades.empty()) {
    drafter_fill_.note_drafted(sequence, sequence.length() - kFirstPassRows);
  }
  publish(sequence, settled_pages(sequence));
  return output;
}

// The leading pages that no decoding step of this sequence will write to. Only those are shared.
int Scheduler::settled_pages(const Sequence& sequence) const {
  return std::max(0, sequence.length() - drafter_.open_positions) / kPageTokens;
}

void Scheduler::publish(Sequence& sequence, int page_count) {
  while (config_.enable_prefix_caching && sequence.published_pages < page_count) {
    const int index = sequence.published_pages++;
    pages_.publish(std::span(sequence.pages).first(index + 1), sequence.tokens,
                   sequence.cache_salt);
    if (window_ > 0) {
      sliding_.publish(sequence.sliding_pages[index], pages_.prefix(sequence.pages[index]));
    }
  }
}

// A sequence keeps its slot and pages while a step in flight may still write to them. A preempted
// one starts again from its tokens and from what is still cached, which gives the same keys and
// values bit for bit.
void Scheduler::release_if_idle(Sequence& sequence) {
  if (!(sequence.ended || sequence.is_yielding) || sequence.last_step > retired_steps_) return;
  if (window_ > 0) release_window(sequence);
  pages_.release(sequence.pages);
  sequence.pages.clear();
  slots_.give_back(std::exchange(sequence.slot, kNoSlot));
  if (is_recurrent_) states_.give_back(std::exchange(sequence.state, kNoState));
  Queue::node_type entry = running_.extract(sequence.turn);
  if (sequence.ended) {
    queued_.erase(sequence.turn.handle);
    return;
  }
  sequence.is_yielding = false;
  waiting_.insert(std::move(entry));
  ++counts_.preemptions;
}

void Scheduler::release_idle() {
  for (auto next = running_.begin(); next != running_.end();) release_if_idle(next++->second);
}

EngineLoad Scheduler::load() const {
  EngineLoad load = counts_;
  load.running = slots_.in_use();
  load.waiting = static_cast<int>(waiting_.size() + held_.size());
  load.snapshots = states_.snapshots();
  load.kv_tokens_in_use = int64_t{pages_.in_use()} * kPageTokens;
  load.sliding_tokens_in_use = int64_t{sliding_.in_use()} * kPageTokens;
  return load;
}

}  // namespace outrider
