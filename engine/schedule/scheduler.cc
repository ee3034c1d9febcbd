#include "engine/schedule/scheduler.h"

#include <algorithm>
#include <utility>

#include "engine/ops/kv_layout.h"

namespace outrider {

Scheduler::Scheduler(const EngineConfig& config, int kv_pages, StepCosts costs)
    : config_(config),
      policy_(config, std::move(costs)),
      slots_(config.max_num_seqs),
      pages_(kv_pages) {
  static_assert(kMaxStepsInFlight == 2, "plan_decodes() counts on one earlier step at most");
  // So the oldest sequence can always go on, if need be by preempting all the others.
  ensure(kv_pages >= ceil_div(config.max_model_len, kPageTokens), "the KV pool is too small");
}

RequestHandle Scheduler::add(Request request) {
  Sequence sequence(next_handle_, std::move(request), config_);
  if (std::ssize(waiting_) - slots_.available() >= config_.max_num_queued_reqs) {
    fail(ErrorCode::kResourceExhausted, "the queue is full (max_num_queued_reqs is ",
         config_.max_num_queued_reqs, ")");
  }
  waiting_.push_back(std::move(sequence));
  return next_handle_++;
}

void Scheduler::cancel(RequestHandle handle) {
  waiting_.remove_if([&](const Sequence& sequence) { return sequence.handle == handle; });
  for (Sequence& sequence : running_) sequence.ended |= sequence.handle == handle;
  release_ended();
}

std::optional<StepPlan> Scheduler::plan() {
  if (in_flight_.size() == kMaxStepsInFlight) return std::nullopt;
  // Pages set aside for drafts in flight may turn out not to be needed, and a step in flight may
  // end a sequence. So nobody is preempted until all is known.
  if (pages_lacking() > 0 && !in_flight_.empty()) return std::nullopt;
  while (pages_lacking() > 0) preempt_youngest();

  Planning planning{.plan = {.number = retired_steps_ + in_flight_.size() + 1},
                    .prefill_room = config_.max_num_batched_tokens,
                    .drafter_room = config_.max_num_batched_tokens};
  for (Sequence& sequence : running_) advance(sequence, planning);
  while (planning.prefill_room > 0 && admit_oldest(planning.plan))
    advance(running_.back(), planning);
  if (planning.plan.prefills.empty() && planning.decoding.empty()) return std::nullopt;
  plan_decodes(planning);
  return std::move(planning.plan);
}

int Scheduler::pages_lacking() const {
  int wanted = 0;
  for (const Sequence& sequence : running_) {
    if (!sequence.needs_another_step()) continue;
    wanted += std::max(0, sequence.pages_needed(config_) - static_cast<int>(sequence.pages.size()));
  }
  return wanted - pages_.available();
}

// It starts again from its tokens, which gives the same keys and values bit for bit.
void Scheduler::preempt_youngest() {
  release(running_.back());
  waiting_.splice(waiting_.begin(), running_, std::prev(running_.end()));
  ++preemptions_;
}

bool Scheduler::admit_oldest(StepPlan& plan) {
  if (waiting_.empty() || slots_.available() == 0) return false;
  Sequence& sequence = waiting_.front();
  // A spare page for each running sequence keeps the newcomer from being preempted at once.
  if (sequence.pages_needed(config_) + std::ssize(running_) > pages_.available()) return false;
  running_.splice(running_.end(), waiting_, waiting_.begin());
  sequence.slot = slots_.take();
  sequence.prefilled = 0;
  sequence.prefill_end = sequence.length() - 1;
  sequence.has_features = false;
  sequence.drafter_is_current = false;
  sequence.drafter_prefilled = 0;
  plan.admissions.push_back({sequence.slot, sequence.tokens, sequence.prompt_length,
                             sequence.max_length, sequence.sampling, sequence.prediction});
  return true;
}

void Scheduler::advance(Sequence& sequence, Planning& planning) {
  if (!sequence.needs_another_step()) return;
  if (sequence.unprefilled() > 0 && planning.prefill_room == 0) return;
  StepPlan& plan = planning.plan;
  sequence.last_step = plan.number;
  if (sequence.length() > config_.max_draft_len) sequence.max_drafts = 0;

  PageGrant grant{sequence.slot, static_cast<int32_t>(sequence.pages.size())};
  while (std::ssize(sequence.pages) < sequence.pages_needed(config_)) {
    grant.pages.push_back(sequence.pages.emplace_back(pages_.take()));
  }
  if (!grant.pages.empty()) plan.grants.push_back(std::move(grant));

  if (const int rows = std::min(sequence.unprefilled(), planning.prefill_room); rows > 0) {
    plan.prefills.push_back({sequence.slot, {sequence.prefilled, sequence.prefilled + rows}});
    sequence.prefilled += rows;
    planning.prefill_room -= rows;
    if (sequence.max_drafts > 0 && policy_.is_drafting()) {
      feed_draft_model(sequence, sequence.prefilled, planning);
    }
    if (sequence.unprefilled() > 0) return;
    // A preempted sequence waits a step for its features, and so drafts as if nothing had happened.
    if (is_head(config_.speculation.method) && sequence.length() > sequence.prompt_length) {
      sequence.has_features = true;
      return;
    }
  }
  planning.decoding.push_back(&sequence);
}

// Whether the drafter has all that it needs before `end`, after what this step has room for.
bool Scheduler::feed_draft_model(Sequence& sequence, int end, Planning& planning) const {
  if (config_.speculation.method != DraftMethod::kDraftModel) return true;
  const int begin = sequence.drafter_prefilled;
  if (const int rows = std::min(end - begin, planning.drafter_room); rows > 0) {
    planning.plan.drafter_prefills.push_back({sequence.slot, {begin, begin + rows}});
    sequence.drafter_prefilled += rows;
    planning.drafter_room -= rows;
  }
  return sequence.drafter_prefilled >= end;
}

int Scheduler::drafts_possible(const Sequence& sequence) const {
  return is_head(config_.speculation.method) && !sequence.has_features ? 0 : sequence.max_drafts;
}

void Scheduler::plan_decodes(Planning& planning) {
  DecodeLoad load{.sequences = static_cast<int>(planning.decoding.size())};
  for (const Sequence* sequence : planning.decoding) {
    load.willing += drafts_possible(*sequence) > 0 ? 1 : 0;
    load.max_depth = std::max(load.max_depth, drafts_possible(*sequence));
    load.context_tokens += sequence->length();
  }
  DraftChoice choice = policy_.choose(load);
  StepPlan& plan = planning.plan;
  plan.verify_rows = choice.rows;
  if (choice.rows > 0) plan.chances = policy_.chances();

  in_flight_.emplace_back();
  for (Sequence* sequence : planning.decoding) {
    int drafts = std::min(drafts_possible(*sequence), choice.depth);
    if (drafts > 0 && choice.max_drafting-- <= 0) drafts = 0;
    // A draft model's first pass reads the last two tokens. If it is not current, the step in
    // flight has no drafts for this sequence, so the length after it is known.
    if (sequence->drafter_is_current) {
      sequence->drafter_prefilled = std::max(0, sequence->length() - 2);
    } else if (drafts > 0) {
      const int length = sequence->length() + sequence->decodes_in_flight;
      if (!feed_draft_model(*sequence, length - 2, planning)) drafts = 0;
    }
    sequence->drafter_is_current = drafts > 0;
    sequence->has_features = true;
    sequence->tokens_in_flight += drafts + 1;
    ++sequence->decodes_in_flight;
    in_flight_.back().push_back({sequence, drafts});
    plan.decodes.push_back({sequence->slot, drafts, sequence->sampling.temperature > 0});
    plan.stages |= stages_for(sequence->sampling, config_.speculation.rule);
    plan.wants_logprobs |= sequence->sampling.logprobs.has_value();
  }
}

std::vector<std::pair<RequestHandle, Output>> Scheduler::retire(const StepResult& result) {
  ensure(!in_flight_.empty() && result.number == retired_steps_ + 1 &&
             result.decodes.size() == in_flight_.front().size(),
         "step ", result.number, "'s result does not fit its plan");
  std::vector<std::pair<RequestHandle, Output>> outputs;
  for (size_t i = 0; i < result.decodes.size(); ++i) {
    const auto [sequence, max_drafts] = in_flight_.front()[i];
    sequence->tokens_in_flight -= max_drafts + 1;
    --sequence->decodes_in_flight;
    if (sequence->ended) continue;
    if (max_drafts > 0) policy_.observe(result.number, result.decodes[i], max_drafts);
    outputs.emplace_back(sequence->handle, sequence->commit(result.decodes[i]));
  }
  in_flight_.pop_front();
  ++retired_steps_;
  release_ended();
  return outputs;
}

void Scheduler::release(Sequence& sequence) {
  for (const int32_t page : sequence.pages) pages_.give_back(page);
  sequence.pages.clear();
  slots_.give_back(std::exchange(sequence.slot, kNoSlot));
}

// An ended sequence keeps its slot and pages while a step in flight may still write to them.
void Scheduler::release_ended() {
  for (auto sequence = running_.begin(); sequence != running_.end();) {
    if (sequence->ended && sequence->last_step <= retired_steps_) {
      release(*sequence);
      sequence = running_.erase(sequence);
    } else {
      ++sequence;
    }
  }
}

EngineLoad Scheduler::load() const {
  return {.running = slots_.in_use(),
          .waiting = static_cast<int>(waiting_.size()),
          .kv_tokens_in_use = int64_t{pages_.in_use()} * kPageTokens,
          .preemptions = preemptions_};
}

}  // namespace outrider
