#include "engine/schedule/step_costs.h"

#include <algorithm>
#include <cmath>

namespace outrider {

double seconds_at(const CostCurve& curve, int size) {
  const auto above = std::ranges::lower_bound(curve, size, {}, &CostPoint::size);
  if (above == curve.begin()) return above->seconds;
  const CostPoint& below = *std::prev(above);
  if (above == curve.end()) return below.seconds * size / below.size;
  return std::lerp(below.seconds, above->seconds,
                   1.0 * (size - below.size) / (above->size - below.size));
}

}  // namespace outrider
