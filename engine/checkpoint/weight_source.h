#pragma once

// Loads one rank's weights. A WeightSpec lists the slices of stored tensors that make up a weight,
// which expresses both the tensor-parallel cut and fusions such as QKV. Loading has two steps.
// stored_form() chooses the format from the slices' tensors: FP8 or four bits if all agree and the
// kernels can take the cut, and otherwise the model's dtype. A fill function then converts or
// repacks each slice on the host, and uploads it.

#include <array>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/checkpoint/formats/fp8.h"
#include "engine/checkpoint/formats/stored_four_bit.h"
#include "engine/checkpoint/random_weights.h"
#include "engine/checkpoint/uploader.h"

namespace outrider {

struct WeightOrigin {
  std::string folder;
  bool random = false;
  DType dtype = DType::kFloat32;
  bool quantizes = false;  // to FP8 while loading, unless the checkpoint is quantised already
};

// Supplies weights, and owns their memory. A model's layout is written once against this, and
// serves to load it, to make it up for a benchmark, and to check it without a device.
class WeightSource {
 public:
  // With no device the weights are only checked and counted, and the views have no data.
  WeightSource(const WeightOrigin& origin, Device* device);

  // Under that name, or as the tensors of a four-bit format.
  bool has(const std::string& name) const;
  // In the model's dtype, however it is stored.
  Matrix load(const WeightSpec& spec);
  // A vector in float32.
  struct FloatOptions {
    float offset = 0;   // added to each stored value
    float made_up = 1;  // what a random source gives for each
  };
  Matrix load_floats(const WeightSpec& spec, const FloatOptions& options);
  // For a GEMM: in FP8 or four bits if all its slices are stored so, and the kernels can take its
  // shape. Otherwise they are widened.
  Weight load_as_stored(const WeightSpec& spec);
  // The format that load_as_stored() would give.
  WeightFormat stored_format(const WeightSpec& spec) { return stored_form(spec).format; }
  // As load_as_stored(), but quantised to FP8 if the origin asks for that.
  Weight load_weight(const WeightSpec& spec);

  // Where to cut a weight's inputs over ranks, so that each part keeps its format.
  int input_unit() const;

  // Small tensors, for the host. A random source has none.
  std::optional<float> read_number(const std::string& name);
  std::optional<std::vector<int64_t>> read_integers(const std::string& name, int size);

  // Counts as used the tensors whose names start so, if there are any.
  void skip(std::string_view prefix);
  // Throws if the checkpoint holds a tensor under `prefix` that nothing asked for, since that means
  // that the model is not the one that we would compute.
  void require_all_used(std::string_view prefix = "") const;

  size_t bytes() const;
  // For the log: the share of bytes() in each format. Empty if nothing is quantised.
  std::string describe_formats() const;
  // The memory behind the views so far.
  std::vector<Memory> release() { return std::move(memory_); }

 private:
  const StoredTensor& find(const std::string& name, const std::vector<int64_t>& shape);
  const StoredTensor& find_floats(const std::string& name, const std::vector<int64_t>& shape);
  StoredScales find_scales(const TensorSlice& slice);
  StoredFourBit find_four_bit(const TensorSlice& slice);
  // A weight's shape and format, without memory.
  Weight dense_form(const WeightSpec& spec) const;
  Weight stored_form(const WeightSpec& spec);
  // Gives the weight its memory, if there is a device.
  Weight allocate(Weight form);
  Weight load_in(const Weight& form, const WeightSpec& spec);
  Weight load_and_quantize(const WeightSpec& spec);
  // A weight without data is only checked.
  void fill_dense(const TensorSlice& slice, const Weight& weight);
  void fill_fp8(const WeightSpec& spec, const Weight& weight);
  void fill_four_bit(const WeightSpec& spec, const Weight& weight);
  // `convert` writes one of the slice's rows in the weight's format.
  void upload_rows(const TensorSlice& slice, const Weight& weight,
                   const std::function<void(int, std::byte*)>& convert);
  void upload_as_stored(const TensorSlice& slice, const StoredTensor& tensor, const Weight& weight);

  std::optional<Checkpoint> checkpoint_;
  QuantizationConfig quantization_;
  bool quantizes_;
  Device* device_;
  DType dtype_;
  std::optional<RandomWeights> random_;
  std::optional<Uploader> uploader_;
  std::array<size_t, 4> bytes_{};  // by WeightFormat
  std::string first_widened_;      // of the quantised tensors in weights for a GEMM
  std::set<std::string> used_;
  std::vector<Memory> memory_;
};

}  // namespace outrider
