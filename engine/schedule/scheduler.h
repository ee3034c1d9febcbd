#pragma once

#include <deque>
#include <list>
#include <optional>

#include "engine/engine.h"
#include "engine/schedule/draft_policy.h"
#include "engine/schedule/pool.h"
#include "engine/schedule/sequence.h"

namespace outrider {

// Decides what each step does: first come, first served. It knows no tensors and no time.
class Scheduler {
 public:
  Scheduler(const EngineConfig& config, int kv_pages, StepCosts costs = {});

  // Throws kInvalidArgument or kResourceExhausted, and then nothing has changed.
  RequestHandle add(Request request);
  void cancel(RequestHandle handle);

  // The next step, or nothing until a step retires or a request arrives.
  std::optional<StepPlan> plan();

  // Takes the result of the oldest step in flight.
  std::vector<std::pair<RequestHandle, Output>> retire(const StepResult& result);

  EngineLoad load() const;

 private:
  struct DecodeInFlight {
    Sequence* sequence;
    int max_drafts;
  };

  // A plan in the making.
  struct Planning {
    StepPlan plan;
    int prefill_room;
    int drafter_room;
    std::vector<Sequence*> decoding;
  };

  int pages_lacking() const;
  void preempt_youngest();
  bool admit_oldest(StepPlan& plan);
  void advance(Sequence& sequence, Planning& planning);
  bool feed_draft_model(Sequence& sequence, int end, Planning& planning) const;
  int drafts_possible(const Sequence& sequence) const;
  void plan_decodes(Planning& planning);
  void release(Sequence& sequence);
  void release_ended();

  EngineConfig config_;
  DraftPolicy policy_;
  Pool slots_;
  Pool pages_;
  // Both in order of arrival, and every running sequence is older than every waiting one.
  std::list<Sequence> running_;
  std::list<Sequence> waiting_;
  std::deque<std::vector<DecodeInFlight>> in_flight_;
  uint64_t retired_steps_ = 0;
  RequestHandle next_handle_ = 1;
  int64_t preemptions_ = 0;
};

}  // namespace outrider
