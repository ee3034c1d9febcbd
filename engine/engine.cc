#include "engine/engine.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "engine/ops/kv_layout.h"
#include "engine/ranks/grammar_shipments.h"
#include "engine/ranks/rank_group.h"
#include "engine/schedule/scheduler.h"

namespace outrider {
namespace {

// Every rank decides for itself. Were they ever to differ, their KV would go wrong in silence.
StepResult unanimous(std::vector<FromRank> answers) {
  auto first = expect<StepResult>(std::move(answers[0]));
  for (size_t rank = 1; rank < answers.size(); ++rank) {
    const auto other = expect<StepResult>(std::move(answers[rank]));
    ensure(std::ranges::equal(first.decodes, other.decodes, {}, &DecodeResult::tokens,
                              &DecodeResult::tokens),
           "rank ", rank, " committed other tokens than rank 0 in step ", first.number);
  }
  return first;
}

EngineInfo info_of(const Loaded& loaded) {
  const CacheSizes& sizes = loaded.sizes_possible;
  return {loaded.device_name, int64_t{sizes.kv_pages} * kPageTokens, sizes.states,
          int64_t{sizes.sliding_pages} * kPageTokens};
}

// One thread passes plans from the scheduler to the ranks, and their results to the sinks.
class RankedEngine final : public Engine {
 public:
  RankedEngine(const EngineConfig& config, std::unique_ptr<RankGroup> ranks, const Loaded& loaded,
               StepCosts costs, EngineHooks hooks)
      : ranks_(std::move(ranks)),
        info_(info_of(loaded)),
        hooks_(std::move(hooks)),
        scheduler_(config, loaded.sizes_possible, std::move(costs)),
        thread_([this](const std::stop_token& stop) { run(stop); }) {}

  ~RankedEngine() override {
    thread_.request_stop();
    wake();
  }

  RequestHandle submit(Request request, OutputSink sink) override {
    const std::scoped_lock lock(mutex_);
    if (closed_) fail(ErrorCode::kUnavailable, *closed_);
    const std::shared_ptr<const Grammar> grammar = request.grammar;
    const bool held = grammar && !shipments_.has_arrived(*grammar);
    const RequestHandle handle = scheduler_.add(std::move(request), held);
    if (held) shipments_.order(grammar, handle);
    sinks_.emplace(handle, std::make_shared<OutputSink>(std::move(sink)));
    wake();
    return handle;
  }

  void cancel(RequestHandle handle) override {
    Sinks::node_type dropped;  // dies after the lock, since a sink's destructor may call us
    const std::scoped_lock lock(mutex_);
    dropped = sinks_.extract(handle);
    if (dropped) scheduler_.cancel(handle);
    wake();
  }

  EngineInfo info() const override { return info_; }

  EngineLoad load() const override {
    const std::scoped_lock lock(mutex_);
    return scheduler_.load();
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Sinks = std::unordered_map<RequestHandle, std::shared_ptr<OutputSink>>;
  using Deliveries = std::vector<std::pair<std::shared_ptr<OutputSink>, Output>>;

  void wake() const { eventfd_write(wake_.number(), 1); }

  void run(const std::stop_token& stop) {
    try {
      while (!stop.stop_requested()) turn();
      close("the server is shutting down");
      ranks_->dismiss_nodes();
    } catch (const std::exception& error) {
      close(error.what());
      ranks_->dismiss_nodes(error.what());
      if (hooks_.on_failure) hooks_.on_failure(Error(ErrorCode::kUnavailable, error.what()));
    }
  }

  void turn() {
    ranks_->listen(wake_.number());
    eventfd_t ignored = 0;
    eventfd_read(wake_.number(), &ignored);
    // A step is in flight meanwhile, and a sink that cancels spares the next plan its request.
    while (auto answers = ranks_->take_answers()) {
      report_step();
      for (auto& [sink, output] : retire(unanimous(std::move(*answers))))
        (*sink)(std::move(output));
    }
    while (const std::optional<GrammarLoaded> answer = ranks_->take_loaded_grammar()) {
      for (auto& [sink, output] : resume_waiters(*answer)) (*sink)(std::move(output));
    }
    while (std::optional<StepPlan> plan = next_plan()) launch(std::move(*plan));
    if (std::optional<ToRank> message = next_grammar_message()) {
      ranks_->broadcast(std::move(*message));
      wake();
    }
  }

  std::optional<ToRank> next_grammar_message() {
    const std::scoped_lock lock(mutex_);
    return shipments_.next_message();
  }

  // Returns their errors, if a rank could not load the grammar.
  Deliveries resume_waiters(const GrammarLoaded& answer) {
    const std::scoped_lock lock(mutex_);
    Deliveries deliveries;
    for (const RequestHandle handle : shipments_.confirm(answer)) {
      if (answer.failure.empty()) {
        scheduler_.resume(handle);
      } else if (auto open = sinks_.extract(handle)) {
        scheduler_.cancel(handle);
        deliveries.emplace_back(std::move(open.mapped()),
                                Output{.error = Error(ErrorCode::kInternal, answer.failure)});
      }
    }
    return deliveries;
  }

  void launch(StepPlan plan) {
    if (launched_.empty()) step_began_ = Clock::now();
    StepReport& report = launched_.emplace_back();
    report.decoding_sequences = static_cast<int>(plan.decodes.size());
    report.prefill_tokens += count_rows(plan.prefills);
    ranks_->broadcast(std::move(plan));
  }

  void report_step() {
    ensure(!launched_.empty(), "the ranks answered a step that was never launched");
    const Clock::time_point began = std::exchange(step_began_, Clock::now());
    launched_.front().seconds = std::chrono::duration<double>(step_began_ - began).count();
    if (hooks_.on_step) hooks_.on_step(launched_.front());
    launched_.pop_front();
  }

  std::optional<StepPlan> next_plan() {
    const std::scoped_lock lock(mutex_);
    return scheduler_.plan(Clock::now());
  }

  Deliveries retire(const StepResult& result) {
    const std::scoped_lock lock(mutex_);
    Deliveries deliveries;
    for (auto& [handle, output] : scheduler_.retire(result)) {
      const bool last = output.finish || output.error;
      deliveries.emplace_back(sinks_.at(handle), std::move(output));
      if (last) sinks_.erase(handle);
    }
    return deliveries;
  }

  void close(const std::string& reason) {
    std::unique_lock lock(mutex_);
    closed_ = reason;
    const Sinks open = std::exchange(sinks_, {});
    lock.unlock();
    for (const auto& [handle, sink] : open) {
      (*sink)({.error = Error(ErrorCode::kUnavailable, reason)});
    }
  }

  const std::unique_ptr<RankGroup> ranks_;
  const EngineInfo info_;
  const EngineHooks hooks_;
  const Descriptor wake_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::deque<StepReport> launched_;
  Clock::time_point step_began_;
  mutable std::mutex mutex_;  // guards the four below
  Scheduler scheduler_;
  GrammarShipments shipments_;
  Sinks sinks_;
  std::optional<std::string> closed_;
  std::jthread thread_;
};

std::vector<FromRank> await_answers(RankGroup& ranks,
                                    const std::function<void()>& check_interruption) {
  while (true) {
    check_interruption();
    ranks.listen();
    if (auto answers = ranks.take_answers()) return std::move(*answers);
  }
}

// The pools are as large as the fullest rank allows.
Loaded agree_on_pools(const EngineConfig& config, std::vector<FromRank> answers) {
  auto agreed = expect<Loaded>(std::move(answers[0]));
  CacheSizes& sizes = agreed.sizes_possible;
  for (size_t rank = 1; rank < answers.size(); ++rank) {
    const CacheSizes other = expect<Loaded>(std::move(answers[rank])).sizes_possible;
    for (const auto pool :
         {&CacheSizes::kv_pages, &CacheSizes::states, &CacheSizes::sliding_pages}) {
      sizes.*pool = std::min(sizes.*pool, other.*pool);
    }
  }
  if (const int64_t tokens = int64_t{sizes.kv_pages} * kPageTokens; tokens < config.max_model_len) {
    fail(ErrorCode::kResourceExhausted, "the GPU memory that is left holds the KV of ", tokens,
         " tokens, but max_model_len is ", config.max_model_len,
         ": lower max_model_len, or raise gpu_memory_utilization or tensor_parallel_size");
  }
  return agreed;
}

}  // namespace

std::unique_ptr<Engine> start_engine(const EngineConfig& config, EngineHooks hooks) {
  bool interrupted = false;
  const auto check_interruption = [&] {
    interrupted = hooks.interrupted && hooks.interrupted();
    if (interrupted) fail(ErrorCode::kUnavailable, "interrupted while loading");
  };
  auto ranks = std::make_unique<RankGroup>(config);
  Loaded loaded;
  StepCosts costs;
  try {
    ranks->start(hooks.rank_command, hooks.cluster, check_interruption);
    expect<Connected>(await_answers(*ranks, check_interruption).front());
    loaded = agree_on_pools(config, await_answers(*ranks, check_interruption));
    ranks->broadcast(
        Start{loaded.sizes_possible, stages_for(hooks.default_sampling, config.speculation.rule)});
    costs = expect<Ready>(await_answers(*ranks, check_interruption).front()).costs;
    ranks->check_files_of_nodes();
  } catch (const Error& error) {
    ranks->dismiss_nodes(interrupted ? "" : error.what());
    throw;
  }
  return std::make_unique<RankedEngine>(config, std::move(ranks), loaded, std::move(costs),
                                        std::move(hooks));
}

}  // namespace outrider
