#include "engine/nodes/node_facts.h"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "distributed/network/digest.h"
#include "distributed/wire.h"
#include "engine/checkpoint/checkpoint.h"

namespace outrider {
namespace {

std::string digest_of_file(const std::filesystem::path& path) {
  std::ostringstream bytes;
  require(!!(bytes << std::ifstream(path, std::ios::binary).rdbuf()), "cannot read ",
          path.string());
  return digest_of(bytes.view());
}

// Reading every byte would take minutes, while training changes a tensor all over.
std::string digest_of_weights(const std::filesystem::path& folder) {
  constexpr size_t kSampleBytes = 1024;
  const Checkpoint checkpoint(folder);
  std::string samples;
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    samples += encode(name) + encode(tensor.stored_type) + encode(tensor.shape);
    const size_t size = std::min(kSampleBytes, tensor.bytes.size());
    const size_t last = tensor.bytes.size() - size;
    for (const size_t offset : {size_t{0}, last / 2, last}) {
      samples.append(reinterpret_cast<const char*>(tensor.bytes.data()) + offset, size);
    }
  }
  return digest_of(samples);
}

void add_model(std::vector<NodeFact>& facts, std::string_view role,
               const std::filesystem::path& folder, LoadFormat format) {
  if (folder.empty()) return;
  facts.push_back({concat("the ", role, "'s config.json"), digest_of_file(folder / "config.json")});
  if (format == LoadFormat::kRandom) return;
  facts.push_back({concat("the ", role, "'s weights"), digest_of_weights(folder)});
}

}  // namespace

std::vector<NodeFact> gather_facts(const EngineConfig& config) {
  const SpeculationOptions& speculation = config.speculation;
  std::vector<NodeFact> facts = {
      {"the build of outrider", digest_of_file("/proc/self/exe")},
      {"nnodes", encode(config.nodes)},
      {"tensor_parallel_size", encode(config.ranks)},
      {"load_format", encode(config.load_format)},
      {"device", encode(config.device)},
      {"dtype", encode(config.dtype)},
      {"quantization", encode(config.quantization)},
      {"kv_cache_dtype", encode(config.kv_cache_dtype)},
      {"the tokenizer's size", encode(config.vocab_size)},
      {"max_model_len", encode(config.max_model_len)},
      {"max_num_seqs", encode(config.max_num_seqs)},
      {"max_num_batched_tokens", encode(config.max_num_batched_tokens)},
      {"kv_cache_tokens", encode(config.kv_cache_tokens)},
      {"recurrent_states", encode(config.recurrent_states)},
      {"sliding_cache_tokens", encode(config.sliding_cache_tokens)},
      {"enable_prefix_caching", encode(config.enable_prefix_caching)},
      {"enforce_eager", encode(config.enforce_eager)},
      {"rank_timeout", encode(config.rank_timeout_seconds)},
      {"speculative_config.method", encode(speculation.method)},
      {"speculative_config.num_speculative_tokens", encode(speculation.max_drafts)},
      {"speculative_config.quantization", encode(speculation.quantization)},
      {"speculative_config.verification", encode(speculation.rule)},
      {"speculative_config.draft_sample_method", encode(speculation.draft_method)},
      {"speculative_config.adaptive", encode(speculation.adaptive)},
      {"speculative_config.lookup", encode(speculation.lookup)},
      {"speculative_config.mtp_after_final_norm", encode(speculation.mtp_after_final_norm)},
  };
  add_model(facts, "model", config.model_folder, config.load_format);
  if (speculation.method != DraftMethod::kNgram) {
    add_model(facts, "drafter", speculation.model_folder, config.load_format);
  }
  return facts;
}

std::string differing_facts(const std::vector<NodeFact>& own, const std::vector<NodeFact>& other) {
  std::string names;
  for (const NodeFact& fact : own) {
    if (std::ranges::count(other, fact) == 0) names += (names.empty() ? "" : ", ") + fact.name;
  }
  return names;
}

}  // namespace outrider
