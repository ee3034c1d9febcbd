#include "engine/ops/cpu/ops.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include <algorithm>

namespace outrider {
namespace {

// Less than this is done sooner than another thread takes it up.
constexpr int64_t kMinRangeElements = 1 << 15;
// Several ranges for each thread even out unequal ranges and interrupted threads.
constexpr int kRangesPerThread = 4;

// x86 takes about a hundred times longer over a denormal number, and padding rows may hold any.
class FlushDenormals {
#ifdef __x86_64__
 public:
  FlushDenormals() { _mm_setcsr(saved_ | kFlushOutputs | kFlushInputs); }
  FlushDenormals(const FlushDenormals&) = delete;
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushOutputs = 0x8000;
  static constexpr unsigned kFlushInputs = 0x40;

  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace

std::unique_ptr<Ops> make_cpu_ops(Device& device) {
  return std::make_unique<CpuOps>(device, *supported_kernels().front());
}

void CpuOps::share_out(int count, int64_t elements_each, const std::function<void(Range)>& body) {
  if (count == 0) return;
  ThreadPool& pool = device_.pool();
  const int64_t most = std::min(count, pool.threads() * kRangesPerThread);
  const int64_t ranges = std::clamp<int64_t>(count * elements_each / kMinRangeElements, 1, most);
  const auto boundary = [&](int64_t index) { return static_cast<int>(count * index / ranges); };
  pool.parallel_for(static_cast<int>(ranges), [&](int index) {
    [[maybe_unused]] const FlushDenormals flush;
    body({boundary(index), boundary(index + 1)});
  });
}

std::vector<float> CpuOps::widened(const Matrix& vector) const {
  if (!vector.present()) return {};
  std::vector<float> values(vector.cols);
  kernels_.widen(vector.data, vector.dtype, values.data(), vector.cols);
  return values;
}

}  // namespace outrider
