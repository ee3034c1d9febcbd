#include "sampling/scan.h"

#include <array>

#include "core/cpu/device.h"

namespace outrider {
namespace {

constexpr int kGroupsPerTask = 64;

GroupSummary summarize(const Row& row, int group) {
  std::array<Quad, kQuadsPerGroup> quads;
  GroupSummary summary;
  if (row.controls.sampled) summary.note_owner(row, group);
  for (int q = 0; q < kQuadsPerGroup; ++q) {
    quads[q] = row.source.read(group * kGroupSize + q * kQuadSize);
    for (int i = 0; i < kQuadSize; ++i) {
      if (!(quads[q][i] > summary.peak)) continue;
      summary.peak = quads[q][i];
      summary.peak_place = q * kQuadSize + i;
    }
  }
  const float origin = summary.origin();
  for (const Quad& quad : quads) {
    float mass = 0;
    for (const float logit : quad.values) {
      if (logit != -kInfinity) mass += weight_of(logit, origin, row.controls.scale);
    }
    summary.mass += mass;
  }
  return summary;
}

}  // namespace

void cpu_scan(Device& device, const RowBatch& batch) {
  CpuDevice& cpu = as_cpu(device);
  cpu.enqueue([&cpu, batch] {
    const int tasks_per_row = ceil_div(batch.groups.size(), kGroupsPerTask);
    cpu.pool().parallel_for(batch.count * tasks_per_row, [&](int task) {
      const int index = task / tasks_per_row;
      if (!batch.rows[index].open) return;
      const int first = batch.groups.begin + task % tasks_per_row * kGroupsPerTask;
      for (int group = first; group < smaller(first + kGroupsPerTask, batch.groups.end); ++group) {
        batch.summaries_of(index)[group] = summarize(batch.rows[index], group);
      }
    });
  });
}

}  // namespace outrider
