#include <algorithm>
#include <cfloat>

#include "core/fp8.h"
#include "engine/ops/cpu/ops.h"

namespace outrider {

void cpu_quantize_weight(Device& device, const Matrix& dense, const Weight& fp8) {
  CpuDevice& cpu = as_cpu(device);
  cpu.enqueue([&cpu, dense, fp8] {
    cpu.pool().parallel_for(dense.rows, [&](int row) {
      std::vector<float> values(dense.cols);
      to_float(dense.row(row), dense.dtype, values);
      float top = 0;
      for (const float value : values) top = std::max(top, std::fabs(value));
      const float scale = fp8.scales[row] = std::max(top / kFp8Max, FLT_MIN);
      std::ranges::transform(values, static_cast<uint8_t*>(fp8.row(row)),
                             [scale](float value) { return narrow_to_fp8(value / scale); });
    });
  });
}

}  // namespace outrider
