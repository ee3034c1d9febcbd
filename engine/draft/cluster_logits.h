#pragma once

#include "core/device.h"
#include "core/matrix.h"

namespace outrider {

// An LM head that reads only the tokens of each row's top_k clusters, and gives the others -inf.
// Clusters are ranked as experts are: at a tie the lower one wins.
struct ClusterLogitArgs {
  Matrix scores;  // float32 [rows, clusters]
  int top_k = 0;
  uint8_t* is_chosen = nullptr;         // [rows, clusters] scratch
  Matrix states;                        // [rows, hidden]
  Matrix head;                          // [tokens, hidden]; there may be none
  const int32_t* cluster_of = nullptr;  // [tokens]
  Matrix out;                           // float32 [rows, >= tokens]
};

void cluster_logits(Device& device, const ClusterLogitArgs& args);
void cuda_cluster_logits(Device& device, const ClusterLogitArgs& args);

}  // namespace outrider
