#include "bench/step/step_timer.h"

#include <chrono>
#include <deque>

#include "bench/step/baseline.h"
#include "core/hash.h"
#include "engine/schedule/scheduler.h"

namespace outrider {
namespace {

constexpr int kTimedSteps = 32;

class Stopwatch {
 public:
  double lap_ms() {
    const auto now = std::chrono::steady_clock::now();
    return std::chrono::duration<double, std::milli>(now - std::exchange(last_, now)).count();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

Request random_request(int tokens, uint64_t seed, int vocab_size) {
  Request request{.sampling = {.seed = seed}, .max_draft_tokens = 0};
  for (int i = 0; i < tokens; ++i) {
    request.prompt.push_back(static_cast<TokenId>(mix_bits((seed << 32) + i) % vocab_size));
  }
  return request;
}

}  // namespace

StepTimer::StepTimer(Device& device, Communicator& communicator, const EngineConfig& config)
    : config_(config), worker_(device, communicator, config, [this](const DrafterParts& parts) {
        target_ = &parts.target;
        const bool idle = parts.config.speculation.method == DraftMethod::kNone;
        return idle ? std::make_unique<Drafter>() : make_drafter(parts);
      }) {
  worker_.start(worker_.cache_sizes_possible());
}

double StepTimer::decode_ms(int sequences, int context, int drafts) {
  Scheduler scheduler(config_, worker_.cache_sizes());
  for (int i = 0; i < sequences; ++i) {
    Request request = random_request(context - kTimedSteps / 2, i, config_.vocab_size);
    request.max_draft_tokens = drafts;
    scheduler.add(std::move(request));
  }
  std::deque<std::pair<const StepReceipt*, bool>> in_flight;  // and whether it only decodes
  std::vector<double> steps_ms;
  for (Stopwatch watch; steps_ms.size() < kTimedSteps; in_flight.pop_front()) {
    while (const auto plan = scheduler.plan()) {
      in_flight.emplace_back(&worker_.launch(*plan), plan->prefills.empty());
    }
    const auto outputs = scheduler.retire(in_flight.at(0).first->collect());
    const double ms = watch.lap_ms();
    if (!in_flight.front().second) continue;
    ensure(std::ssize(outputs) == sequences, "a timed step lost a sequence");
    steps_ms.push_back(ms);
  }
  for (const auto& [receipt, decodes_only] : in_flight) receipt->collect();
  return median(steps_ms);
}

double StepTimer::prefill_ms(int tokens, int runs) {
  std::vector<double> runs_ms;
  for (int run = 0; run < runs; ++run) {
    Scheduler scheduler(config_, worker_.cache_sizes());
    Request request = random_request(tokens, run, config_.vocab_size);
    request.max_tokens = 1;
    scheduler.add(std::move(request));
    Stopwatch watch;
    while (const auto plan = scheduler.plan()) scheduler.retire(worker_.launch(*plan).collect());
    runs_ms.push_back(watch.lap_ms());
  }
  return median(runs_ms);
}

}  // namespace outrider
