#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/buffer.h"
#include "core/portable.h"
#include "engine/checkpoint/checkpoint.h"

namespace outrider {

struct WeightOrigin {
  std::string folder;
  bool random = false;
  DType dtype = DType::kFloat32;
};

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
  // With no device the weights are only checked and counted, and the views have no data.
  WeightSource(const WeightOrigin& origin, Device* device);

  bool has(const std::string& name) const;
  Matrix load(const WeightSpec& spec);

  // Small tensors, for the host. A random source has none.
  std::optional<float> read_number(const std::string& name);
  std::optional<std::vector<int64_t>> read_integers(const std::string& name, int size);

  // Counts as used the tensors whose names start so, if there are any.
  void skip(std::string_view prefix);
  // Throws if the checkpoint holds a tensor under `prefix` that nothing asked for, since that means
  // that the model is not the one that we would compute.
  void require_all_used(std::string_view prefix = "") const;

  size_t bytes() const { return bytes_; }
  // The memory behind the views so far.
  std::vector<MatrixBuffer> release() { return std::move(buffers_); }

 private:
  const StoredTensor& find(const std::string& name, const std::vector<int64_t>& shape);
  const StoredTensor& find_floats(const std::string& name, const std::vector<int64_t>& shape);
  void copy(const TensorSlice& slice, const StoredTensor& tensor, const Matrix& weight);
  void randomize(const WeightSpec& spec, const Matrix& weight);

  std::optional<Checkpoint> checkpoint_;
  Device* device_;
  DType dtype_;
  size_t bytes_ = 0;
  std::set<std::string> used_;
  std::vector<MatrixBuffer> buffers_;
  MatrixBuffer random_pool_;
};

}  // namespace outrider
