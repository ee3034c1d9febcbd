#pragma once

#include "engine/request.h"
#include "engine/step/worker.h"
#include "server/text/tokenizer.h"

namespace outrider {

std::shared_ptr<const Vocabulary> vocabulary_of(const Tokenizer& tokenizer);

// One rank under the real scheduler, with steps in flight as in the server.
class GrammarRig {
 public:
  explicit GrammarRig(const EngineOptions& options, const DrafterFactory& drafter = make_drafter);

  const EngineConfig& config() const { return config_; }
  std::shared_ptr<const Grammar> load(const GrammarSpec& spec,
                                      const std::shared_ptr<const Vocabulary>& vocabulary);

  // Runs until the requests have ended, or `after_step` returns false.
  void run(std::vector<Request> requests,
           const std::function<bool(const StepPlan&, const StepResult&, std::span<const Output>)>&
               after_step);

 private:
  EngineConfig config_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Communicator> communicator_;
  Worker worker_;
};

}  // namespace outrider
