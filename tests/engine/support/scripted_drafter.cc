#include "tests/engine/support/scripted_drafter.h"

#include "core/for_each.h"

namespace outrider {
namespace {

class ScriptedDrafter final : public Drafter {
 public:
  ScriptedDrafter(Device& device, const std::vector<std::vector<TokenId>>& scripts,
                  const FollowScript& follow)
      : device_(device), scripts_(device, scripts.size() * follow.stride), follow_(follow) {
    for (size_t i = 0; i < scripts.size(); ++i) scripts_.upload(scripts[i], i * follow.stride);
    follow_.scripts = scripts_.data();
  }

  DraftLogits propose(const DraftStep& step) override {
    follow_.step = step;
    for_each(device_, step.sequences, follow_);
    return {};
  }

 private:
  Device& device_;
  Buffer<TokenId> scripts_;
  FollowScript follow_;
};

}  // namespace

DrafterFactory scripted_drafter(std::vector<std::vector<TokenId>> scripts, int right,
                                TokenId wrong) {
  return [=, scripts = std::move(scripts)](const DrafterParts& parts) {
    return std::make_unique<ScriptedDrafter>(
        parts.backend.device, scripts,
        FollowScript{.stride = parts.config.max_model_len, .right = right, .wrong = wrong});
  };
}

DrafterFactory knowing(const std::vector<Request>& requests, const std::vector<Reply>& replies,
                       int right, TokenId wrong) {
  std::vector<std::vector<TokenId>> scripts;
  for (size_t i = 0; i < requests.size(); ++i) {
    std::vector<TokenId>& script = scripts.emplace_back(requests[i].prompt);
    script.insert(script.end(), replies[i].tokens.begin(), replies[i].tokens.end());
  }
  return scripted_drafter(std::move(scripts), right, wrong);
}

}  // namespace outrider
