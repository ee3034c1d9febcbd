#include "bench/text/cost.h"

#include <malloc.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <limits>
#include <string>

#include "core/error.h"

namespace outrider {
namespace {

constexpr int kRuns = 5;

size_t status_bytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (size_t kibibytes = 0; word == key && status >> kibibytes) return kibibytes << 10;
  }
  fail(ErrorCode::kInternal, "/proc/self/status has no ", key);
}

size_t peak_bytes_of(const std::function<void()>& work) {
  malloc_trim(0);  // or the work would reuse pages that are resident already
  std::ofstream reset("/proc/self/clear_refs");
  ensure(static_cast<bool>(reset << '5' << std::flush), "cannot reset the peak of resident memory");
  const size_t before = status_bytes("VmRSS:");
  work();
  return std::max(status_bytes("VmHWM:"), before) - before;
}

double cpu_seconds_of(const std::function<void()>& work) {
  const std::clock_t start = std::clock();
  work();
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

}  // namespace

Cost measure_cost(const std::function<void()>& work) {
  Cost cost{.cpu_seconds = std::numeric_limits<double>::max(), .peak_bytes = peak_bytes_of(work)};
  for (int run = 0; run < kRuns; ++run) {
    cost.cpu_seconds = std::min(cost.cpu_seconds, cpu_seconds_of(work));
  }
  return cost;
}

}  // namespace outrider
