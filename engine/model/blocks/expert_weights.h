#pragma once

#include "engine/model/shard_loader.h"

namespace outrider {

inline constexpr const char* kSharedExpertModule = "mlp.shared_expert.";

// One rank's shard of a mixture of experts: the router, and a part of each expert's inner width.
struct ExpertWeights {
  // [experts rounded up to kColumnUnit, hidden]. A shared expert's gate follows the experts' rows.
  Matrix router;
  Matrix scales;   // optional float32 [1, experts]
  Weight gate_up;  // [experts][2 * width, hidden]
  Weight down;     // [experts][hidden, width]
  // Optional, and [1, the weight's rows]. Only rank 0 has the last.
  Matrix router_bias;
  Matrix gate_up_bias;
  Matrix down_bias;
  // Whether a shared expert is the last of these. It is left out if it would cost them their
  // format.
  bool last_is_shared = false;
};

ExpertWeights load_expert_weights(const ExpertsSpec& spec, const ShardLoader& loader,
                                  const std::string& prefix);

}  // namespace outrider
