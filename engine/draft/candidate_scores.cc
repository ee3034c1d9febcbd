#include "engine/draft/candidate_scores.h"

#include <vector>

#include "core/cpu/device.h"

namespace outrider {
namespace {

void score_row(const CandidateScoreArgs& args, int row) {
  if (args.slot[row] == kNoSlot) return;
  auto* scores = static_cast<float*>(args.scores.row(row));
  int32_t* written = args.written + int64_t{row} * args.top_k;
  for (int i = 0; i < args.top_k; ++i) scores[written[i]] = -INFINITY;

  const int rank = args.projected.cols;
  const auto* projected = static_cast<const float*>(args.projected.row(row));
  std::vector<float> predecessor(rank);
  std::vector<float> successor(rank);
  to_float(args.predecessors.row(args.previous[row]), args.predecessors.dtype, predecessor);
  for (int i = 0; i < args.top_k; ++i) {
    const TokenLogit candidate = args.candidates[int64_t{row} * args.top_k + i];
    if (!args.shard.contains(candidate.id)) continue;
    const int column = candidate.id - args.shard.begin;
    to_float(args.successors.row(column), args.successors.dtype, successor);
    float sum = 0;
    for (int r = 0; r < rank; ++r) sum += predecessor[r] * projected[r] * successor[r];
    scores[column] = args.logit(candidate.logit) + sum;
    written[i] = column;
  }
}

}  // namespace

void score_candidates(Device& device, const CandidateScoreArgs& args) {
#if OUTRIDER_WITH_CUDA
  if (device.kind() == DeviceKind::kCuda) return cuda_score_candidates(device, args);
#endif
  as_cpu(device).enqueue([args] {
    for (int row = 0; row < args.scores.rows; ++row) score_row(args, row);
  });
}

}  // namespace outrider
