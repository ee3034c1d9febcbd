#include "server/commands/fingerprint.h"

#include <iomanip>

#include "core/error.h"
#include "distributed/network/digest.h"
#include "engine/nodes/node_facts.h"

namespace outrider {

std::string fingerprint_of(EngineConfig config) {
  // What is cleared here changes no reply.
  config.speculation = {.rule = config.speculation.rule};
  config.max_model_len = config.max_num_seqs = config.max_num_batched_tokens = config.nodes = 0;
  config.kv_cache_tokens = config.sliding_cache_tokens = config.recurrent_states = 0;
  config.enable_prefix_caching = config.enforce_eager = false;
  config.rank_timeout_seconds = 0;
  std::string facts;
  for (const auto& [name, value] : gather_facts(config)) facts += name + value;
  std::string fingerprint = "fp_";
  for (const unsigned char byte : digest_of(facts).substr(0, 6)) {
    fingerprint += concat(std::hex, std::setw(2), std::setfill('0'), int{byte});
  }
  return fingerprint;
}

}  // namespace outrider
