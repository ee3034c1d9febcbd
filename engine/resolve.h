#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "engine/options.h"
#include "engine/schedule/cache_sizes.h"

namespace outrider {

// What the fullest rank will hold.
struct MemoryEstimate : CacheCosts {
  size_t weight_bytes = 0;
  size_t embedding_bytes = 0;  // the part of those in embeddings
  size_t workspace_bytes = 0;  // activations, logits and tables
  size_t scratch_bytes = 0;    // the part of those that the target lends a draft head
  bool is_quantized = false;   // the target
};

struct Resolution {
  EngineConfig config;
  MemoryEstimate memory;
  CacheSizes pools;                   // a forecast on a GPU, and empty if its size is not known
  std::vector<std::string> notes;     // choices worth a line in the log
  std::vector<std::string> warnings;  // such as why a GPU goes unused
};

enum class GpuPolicy : uint8_t {
  kMustExist,
  kAssumed,  // lets a machine without a GPU check a config that asks for one
};

// Settles the defaults, and checks the options against the checkpoints' configs and tensor
// headers, the sharding and the machine. Loads no weights. Throws with the key or file at fault.
Resolution resolve(const EngineOptions& options, GpuPolicy gpu_policy);

}  // namespace outrider
