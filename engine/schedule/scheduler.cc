#include "engine/schedule/scheduler.h"

#include <algorithm>
#include <utility>

#include "engine/ops/kv_layout.h"

namespace outrider {

Scheduler::Scheduler(const EngineConfig& config, int kv_pages)
    : config_(config), slots_(config.max_num_seqs), pages_(kv_pages) {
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

  StepPlan plan{.number = retired_steps_ + in_flight_.size() + 1};
  in_flight_.emplace_back();
  int prefill_budget = config_.max_num_batched_tokens;
  for (Sequence& sequence : running_) advance(sequence, plan, prefill_budget);
  while (prefill_budget > 0 && admit_oldest(plan)) advance(running_.back(), plan, prefill_budget);
  if (!plan.prefills.empty() || !plan.decodes.empty()) return plan;
  in_flight_.pop_back();
  return std::nullopt;
}

int Scheduler::pages_lacking() const {
  int wanted = 0;
  for (const Sequence& sequence : running_) {
    if (!sequence.needs_another_step()) continue;
    wanted += std::max(0, sequence.pages_needed() - static_cast<int>(sequence.pages.size()));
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
  if (sequence.pages_needed() + std::ssize(running_) > pages_.available()) return false;
  running_.splice(running_.end(), waiting_, waiting_.begin());
  sequence.slot = slots_.take();
  sequence.prefilled = 0;
  sequence.prefill_end = sequence.length() - 1;
  plan.admissions.push_back({sequence.slot, sequence.tokens, sequence.prompt_length,
                             sequence.max_length, sequence.sampling});
  return true;
}

void Scheduler::advance(Sequence& sequence, StepPlan& plan, int& prefill_budget) {
  if (!sequence.needs_another_step()) return;
  if (sequence.unprefilled() > 0 && prefill_budget == 0) return;
  sequence.last_step = plan.number;
  if (sequence.length() > config_.max_draft_len) sequence.max_drafts = 0;

  PageGrant grant{sequence.slot, static_cast<int32_t>(sequence.pages.size())};
  while (std::ssize(sequence.pages) < sequence.pages_needed()) {
    grant.pages.push_back(sequence.pages.emplace_back(pages_.take()));
  }
  if (!grant.pages.empty()) plan.grants.push_back(std::move(grant));

  if (const int rows = std::min(sequence.unprefilled(), prefill_budget); rows > 0) {
    plan.prefills.push_back({sequence.slot, {sequence.prefilled, sequence.prefilled + rows}});
    if (sequence.max_drafts > 0) plan.drafter_prefills.push_back(plan.prefills.back());
    sequence.prefilled += rows;
    prefill_budget -= rows;
  }
  if (sequence.unprefilled() > 0) return;

  plan.decodes.push_back({sequence.slot, sequence.max_drafts});
  plan.stages |= stages_for(sequence.sampling, config_.speculation.rule);
  plan.wants_logprobs |= sequence.sampling.logprobs.has_value();
  in_flight_.back().push_back({&sequence, sequence.max_drafts + 1});
  sequence.tokens_in_flight += sequence.max_drafts + 1;
  ++sequence.decodes_in_flight;
}

std::vector<std::pair<RequestHandle, Output>> Scheduler::retire(const StepResult& result) {
  ensure(!in_flight_.empty() && result.number == retired_steps_ + 1 &&
             result.decodes.size() == in_flight_.front().size(),
         "step ", result.number, "'s result does not fit its plan");
  std::vector<std::pair<RequestHandle, Output>> outputs;
  for (size_t i = 0; i < result.decodes.size(); ++i) {
    const auto [sequence, max_tokens] = in_flight_.front()[i];
    sequence->tokens_in_flight -= max_tokens;
    --sequence->decodes_in_flight;
    if (!sequence->ended)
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
