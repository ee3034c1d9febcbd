#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "engine/ops/cuda/blas.h"

namespace outrider {

class OrderProbe;
struct Gemm;

// Row-invariant GEMMs. cuBLASLt does not promise that a row's bits are the same for every row
// count, so rows are padded to a few buckets, and each bucket gets an algorithm that has been seen
// to add in the same order as the streamed kernel, at every row position.
class CudaLinear {
 public:
  explicit CudaLinear(CudaDevice& device) : device_(device), blas_(device) {}

  static int padded_rows(int rows);

  void prepare(const Matrix& weight, DType out_dtype, int max_rows);
  void run(const LinearArgs& args);
  // The GEMM and its SwiGLU in one kernel, or nothing and false where that would not pay.
  bool run_fused(const LinearArgs& args, const Matrix& out);

 private:
  using Shape = std::tuple<int, int, DType, DType>;  // outputs, inputs, weight's and out's dtype
  // How to multiply a number of rows. By default it is the streamed kernel.
  struct Route {
    std::optional<Blas::Algorithm> algorithm;
    double seconds = 0;  // that the algorithm took
    bool tiles = false;  // the tiled kernel is faster
    bool tiles_gated = false;
    bool is_resident = false;  // the kernel of gemm/, whose blocks stay resident
    bool streams_by_wgmma = false;
  };
  struct Plan {
    int max_rows = 0;
    std::map<int, Route> by_bucket;
    bool has_resident = false;  // that kernel adds in our order
    bool streams_by_wgmma = false;
  };

  std::vector<Blas::Algorithm> candidates(const LinearArgs& args) const;
  Route agreeing_algorithm(OrderProbe& probe, int rows) const;
  Plan plan_for(OrderProbe& probe, int max_rows) const;
  void try_tiles(OrderProbe& probe, Plan& plan) const;
  void try_wgmma(OrderProbe& probe, Plan& plan) const;
  void try_resident(OrderProbe& probe, Plan& plan) const;
  Route route_of(const LinearArgs& args) const;
  void launch_resident(const Gemm& gemm) const;

  CudaDevice& device_;
  Blas blas_;
  std::map<Shape, Plan> plans_;
  int fill_cycles_ = 0;  // from run_fused(), for the down projection that follows it
};

}  // namespace outrider
