#include "bench/grammar/rig.h"

#include <deque>

#include "core/backend.h"
#include "engine/grammar/compile.h"
#include "engine/resolve.h"
#include "engine/schedule/scheduler.h"

namespace outrider {

std::shared_ptr<const Vocabulary> vocabulary_of(const Tokenizer& tokenizer) {
  Vocabulary vocabulary;
  for (TokenId id = 0; id < tokenizer.size(); ++id) {
    vocabulary.bytes.emplace_back(tokenizer.bytes(id));
    if (tokenizer.is_special(id)) vocabulary.special.push_back(id);
  }
  return std::make_shared<const Vocabulary>(std::move(vocabulary));
}

GrammarRig::GrammarRig(const EngineOptions& options, const DrafterFactory& drafter)
    : config_(resolve(options, GpuPolicy::kMustExist).config),
      device_(make_device({.kind = config_.device, .cpu_threads = config_.cpu_threads})),
      communicator_(make_communicator(*device_)),
      worker_(*device_, *communicator_, config_, drafter) {
  worker_.start(worker_.cache_sizes_possible());
}

std::shared_ptr<const Grammar> GrammarRig::load(
    const GrammarSpec& spec, const std::shared_ptr<const Vocabulary>& vocabulary) {
  std::shared_ptr<const Grammar> grammar = compile_grammar(spec, vocabulary);
  worker_.grammars().set_vocabulary(*vocabulary);
  worker_.grammars().load(grammar->id, grammar->image);
  return grammar;
}

void GrammarRig::run(std::vector<Request> requests,
                     const std::function<bool(const StepPlan&, const StepResult&,
                                              std::span<const Output>)>& after_step) {
  Scheduler scheduler(config_, worker_.cache_sizes());
  for (Request& request : requests) scheduler.add(std::move(request));
  std::deque<std::pair<StepPlan, const StepReceipt*>> in_flight;
  for (bool goes_on = true; goes_on; in_flight.pop_front()) {
    while (const auto plan = scheduler.plan())
      in_flight.emplace_back(*plan, &worker_.launch(*plan));
    if (in_flight.empty()) break;
    const StepResult result = in_flight.front().second->collect();
    std::vector<Output> outputs;
    for (auto& [handle, output] : scheduler.retire(result)) {
      if (output.error) throw Error(*output.error);
      outputs.push_back(std::move(output));
    }
    goes_on = after_step(in_flight.front().first, result, outputs);
  }
  device_->synchronize();
}

}  // namespace outrider
