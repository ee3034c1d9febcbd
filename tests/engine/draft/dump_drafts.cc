// Decodes greedily at a fixed draft length, and writes what the drafter did in each step, for
// comparison with a reference. OUT_PREFIX.json lists the tokens and the steps, and OUT_PREFIX.bin
// holds every draft's logits, soft-capped as the sampler reads them, as float32 [drafts,
// vocab_size]. A large bias keeps the target and the drafter to the favoured ids, and REPLY_IDS is
// what the target is known to say.

#include <fstream>

#include "engine/resolve.h"
#include "engine/schedule/drafter_traits.h"
#include "engine/schedule/scheduler.h"
#include "engine/step/specs.h"
#include "engine/step/worker.h"
#include "sampling/source.h"
#include "tests/engine/support/recording_drafter.h"
#include "tests/engine/support/tool.h"

namespace outrider {
namespace {

// Has the target verify other tokens than the drafts, so that steps accept 1, 2 and so on up to all
// of them, and then none. A head takes its context from committed tokens alone, so it cannot tell.
class AcceptanceCycle final : public DrafterWrapper {
 public:
  AcceptanceCycle(std::unique_ptr<Drafter> head, Device& device, std::vector<TokenId> text)
      : DrafterWrapper(std::move(head)), device_(device), text_(std::move(text)) {}

  DraftLogits propose(const DraftStep& step) override {
    const DraftLogits logits = DrafterWrapper::propose(step);
    int32_t length = 0;
    device_.download(&length, step.table.length, sizeof length);
    const int accepted = ++steps_ % (step.depth + 1);
    std::vector<TokenId> tokens(text_.begin() + length, text_.end());
    tokens.resize(step.depth);
    if (accepted < step.depth) ++tokens[accepted];
    device_.upload(step.table.tokens + length, tokens.data(), tokens.size() * sizeof(TokenId));
    return logits;
  }

 private:
  Device& device_;
  std::vector<TokenId> text_;
  int steps_ = 0;
};

std::string json_list(const std::vector<TokenId>& ids) {
  std::string text;
  for (const TokenId id : ids) text += concat(text.empty() ? "" : ", ", id);
  return concat("[", text, "]");
}

EngineConfig config_of(const Arguments& arguments, const Placement& placement) {
  const bool native = arguments[1] == "mtp";
  const bool on_gpu = placement.device == DeviceKind::kCuda;
  return resolve({.model_folder = arguments[0],
                  .device = placement.device,
                  .devices = std::vector<int>(on_gpu ? placement.ranks : 0, 0),
                  .dtype = placement.dtype,
                  .tensor_parallel_size = placement.ranks,
                  .max_num_seqs = 1,
                  .max_num_batched_tokens = std::stoi(arguments[6]),
                  .kv_cache_tokens = 1024,
                  .enforce_eager = true,
                  .speculation = {.method = native ? DraftMethod::kMtp : DraftMethod::kDraftModel,
                                  .model_folder = native ? "" : arguments[1],
                                  .max_drafts = std::stoi(arguments[5]),
                                  .rule = VerificationRule::kRatio,  // keeps every draft's logits
                                  .detects_method = !native}},
                 GpuPolicy::kMustExist)
      .config;
}

void dump_drafts(const Arguments& arguments, const Placement& placement, Peers peers) {
  const EngineConfig config = config_of(arguments, placement);
  const auto device = placement.make_device();
  const auto communicator = make_communicator(*device, std::move(peers), max_reduce_bytes(config));
  std::vector<TokenId> tokens = parse_ids(arguments[9]);
  const std::vector<TokenId> text = parse_ids(arguments[9] + "," + arguments[7]);
  DraftRecording recording;
  float soft_cap = 0;
  Worker worker(
      *device, *communicator, config, [&](const DrafterParts& parts) -> std::unique_ptr<Drafter> {
        soft_cap = capped_sampler_options(config, parts.target).draft_soft_cap.value_or(0);
        auto drafter = std::make_unique<RecordingDrafter>(parts, recording);
        if (!is_head(config.speculation.method)) return drafter;
        return std::make_unique<AcceptanceCycle>(std::move(drafter), *device, text);
      });
  worker.start(worker.cache_sizes_possible());

  Request request{tokens, {.temperature = 0}, static_cast<int>(text.size() - tokens.size())};
  for (const TokenId id : parse_ids(arguments[10]))
    request.sampling.logit_bias.push_back({id, 100});
  Scheduler scheduler(config, worker.cache_sizes());
  scheduler.add(request);
  std::string steps;
  while (const auto plan = scheduler.plan()) {
    for (const auto& [handle, output] : scheduler.retire(worker.launch(*plan).collect())) {
      ensure(!output.error, "the request failed");
      steps += concat(steps.empty() ? "" : ", ", R"({"length": )", tokens.size(), R"(, "drafts": )",
                      json_list(std::exchange(recording.drafts, {})), R"(, "accepted": )",
                      output.accepted_tokens, "}");
      tokens.insert(tokens.end(), output.tokens.begin(), output.tokens.end());
    }
  }

  const SoftCap cap = SoftCap::at(soft_cap);
  for (float& logit : recording.logits) logit = cap.applies() ? cap.apply(logit) : logit;
  write_columns(arguments[8] + ".bin", recording.logits, recording.shard.vocab_width,
                recording.shard.vocab, config.vocab_size);
  if (communicator->rank() > 0) return;
  std::ofstream(arguments[8] + ".json")
      << R"({"tokens": )" << json_list(tokens) << R"(, "vocab_size": )" << config.vocab_size
      << R"(, "steps": [)" << steps << "]}\n";
}

}  // namespace
}  // namespace outrider

int main(int argc, char** argv) {
  return outrider::run_tool(
      {{"TARGET", "DRAFTER|mtp", "DEVICE", "DTYPE", "RANKS", "DRAFTS", "CHUNK_TOKENS", "REPLY_IDS",
        "OUT_PREFIX", "PROMPT_IDS", "FAVOURED_IDS"},
       outrider::dump_drafts},
      argc, argv);
}
