#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "core/buffer.h"
#include "core/portable.h"
#include "engine/model/checkpoint.h"

namespace outrider {

// A rectangle of a stored tensor. A vector counts as a matrix of one row.
struct TensorSlice {
  std::string name;
  std::vector<int64_t> shape;  // what the config says that the whole tensor's must be
  Range rows;
  Range cols;
  int to_row = 0;  // where it goes in the weight
  int to_col = 0;
};

// One of a rank's weights, made of slices. What they leave uncovered is zero.
struct WeightSpec {
  int rows = 0;
  int cols = 0;
  std::vector<TensorSlice> slices;
};

// Supplies weights, and owns their memory. A model's layout is written once against this, and
// serves to load it, to make it up for a benchmark, and to check it without a device.
class WeightSource {
 public:
  // With no checkpoint the weights are random. With no device they are only checked and counted,
  // and the views have no data.
  WeightSource(const Checkpoint* checkpoint, Device* device, DType dtype);

  bool has(const std::string& name) const;
  Matrix load(const WeightSpec& spec);

  // Throws if the checkpoint holds a tensor that nothing asked for, since that means that the
  // model is not the one that we would compute.
  void require_all_used() const;

  size_t bytes() const { return bytes_; }
  // The memory behind the views so far.
  std::vector<MatrixBuffer> release() { return std::move(buffers_); }

 private:
  const StoredTensor& find(const TensorSlice& slice);
  void copy(const TensorSlice& slice, const StoredTensor& tensor, const Matrix& weight);
  void randomize(const WeightSpec& spec, const Matrix& weight);

  const Checkpoint* checkpoint_;
  Device* device_;
  DType dtype_;
  size_t bytes_ = 0;
  std::set<std::string> used_;
  std::vector<MatrixBuffer> buffers_;
  MatrixBuffer random_pool_;
};

}  // namespace outrider
