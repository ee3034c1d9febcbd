// Decodes greedily at a fixed draft length, and writes what the drafter did in each step, for
// comparison with a reference. OUT_PREFIX.json lists the tokens and the steps, and OUT_PREFIX.bin
// holds every draft's logits as float32 [drafts, vocab_size]. A large bias on a few favoured ids
// makes random weights agree part of the time.

#include <fstream>

#include "engine/resolve.h"
#include "engine/schedule/scheduler.h"
#include "engine/step/specs.h"
#include "engine/step/worker.h"
#include "tests/engine/support/recording_drafter.h"
#include "tests/engine/support/tool.h"

namespace outrider {
namespace {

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
  DraftRecording recording;
  Worker worker(*device, *communicator, config, [&](const DrafterParts& parts) {
    return std::make_unique<RecordingDrafter>(parts, recording);
  });
  worker.start(worker.kv_pages_possible());

  std::vector<TokenId> tokens = parse_ids(arguments[9]);
  Request request{tokens, {.temperature = 0}, std::stoi(arguments[7])};
  for (const TokenId id : parse_ids(arguments[10]))
    request.sampling.logit_bias.push_back({id, 100});
  Scheduler scheduler(config, worker.kv_pages_possible());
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
      {{"TARGET", "DRAFTER|mtp", "DEVICE", "DTYPE", "RANKS", "DRAFTS", "CHUNK_TOKENS", "MAX_TOKENS",
        "OUT_PREFIX", "PROMPT_IDS", "FAVOURED_IDS"},
       outrider::dump_drafts},
      argc, argv);
}
