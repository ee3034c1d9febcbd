#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "engine/ops/cuda/blas.h"

namespace outrider {

class OrderProbe;

// Row-invariant products. cuBLASLt does not promise that a row's bits are the same for every row
// count, so rows are padded to a few buckets, and each bucket gets an algorithm that has been seen
// to add in the same order as the others, at every row position.
class CudaLinear {
 public:
  explicit CudaLinear(CudaDevice& device) : device_(device), blas_(device) {}

  static int padded_rows(int rows);

  void prepare(const Matrix& weight, DType out_dtype, int max_rows);
  void run(const LinearArgs& args) const;
  void run_gated(const LinearArgs& args, const Matrix& out) const;

 private:
  using Shape = std::tuple<int, int, DType, DType>;  // outputs, inputs, weight's and out's dtype
  struct Plan {
    int max_rows = 0;
    bool streams_few_rows = true;
    bool tiles_agree = false;
    std::map<int, Blas::Algorithm> by_bucket;  // a bucket without one takes the streamed kernel
  };

  const Plan& plan_of(const LinearArgs& args) const;
  bool tiles(const LinearArgs& args, double least_efficiency) const;
  Plan plan_for(OrderProbe& probe, int max_rows) const;
  std::vector<Blas::Algorithm> candidates(const LinearArgs& args) const;
  std::optional<Blas::Algorithm> agreeing_algorithm(OrderProbe& probe, int rows) const;

  CudaDevice& device_;
  Blas blas_;
  std::map<Shape, Plan> plans_;
};

}  // namespace outrider
