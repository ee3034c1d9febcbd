#pragma once

// The four-bit formats on disk, for a weight "m.weight" of [N, K] with groups of G inputs:
//
//   compressed-tensors  m.weight_packed [N, K / 8] words or [N, K / 2] bytes, m.weight_scale
//                       [N, K / G], and m.weight_zero_point [N / 8, K / G] or m.weight_global_scale
//   ModelOpt            m.weight [N, K / 2] bytes, m.weight_scale [N, K / 16], m.weight_scale_2
//   GPTQ                m.qweight [K / 8, N], m.scales [K / G, N], m.qzeros [K / G, N / 8], m.g_idx
//   AWQ                 the same, but m.qweight is [K, N / 8] and a word's nibbles are interleaved
//
// gpt-oss stores experts "x" as x_blocks [E, N, K / 32, 16] bytes and x_scales [E, N, K / 32].

#include <optional>
#include <span>

#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/formats/four_bit_rows.h"
#include "engine/checkpoint/formats/quantization_config.h"
#include "engine/checkpoint/weight_spec.h"

namespace outrider {

// Whether the tensors of one of those formats stand for the weight of this name.
bool is_four_bit(const Checkpoint& checkpoint, const std::string& name);

// One slice of such a weight.
class StoredFourBit {
 public:
  // Throws if a tensor is missing, or has a type or shape that fits neither the slice nor `config`.
  StoredFourBit(const Checkpoint& checkpoint, const TensorSlice& slice,
                const QuantizationConfig& config);

  // Of all its tensors.
  const std::vector<std::string>& names() const { return names_; }
  const FourBitScheme& scheme() const { return scheme_; }
  // What INT4's scales are kept in. Float32 is rounded to float16.
  DType group_dtype() const;
  bool is_symmetric() const { return zeros_.tensor == nullptr; }

  // Fills `out` with the slice's rows from `first` on, as far as there are any. Its groups must not
  // straddle the stored ones. Throws unless the scales are finite.
  void read(int first, FourBitRows& out) const;

 private:
  struct Part {
    std::string name;
    const StoredTensor* tensor = nullptr;

    template <class T>
    T at(int64_t index) const;
  };

  // The shape leaves out any leading dimension of experts.
  Part find(const std::string& name, std::initializer_list<std::string_view> types,
            std::optional<std::vector<int64_t>> shape = {});
  bool has(const std::string& name) const { return checkpoint_.tensors().contains(name); }
  void require_shape(const Part& part, std::vector<int64_t> shape) const;

  void open_blocks();
  void open_fp4(const std::string& codes_name);
  void open_packed_int4();
  void open_transposed();
  void choose_scheme(std::initializer_list<FourBitFormat> formats);
  void check_group_order(const std::string& name);
  void pass_over_zero_bias(const std::string& name);

  void read_codes(int first, int count, FourBitRows& out) const;
  void read_awq_codes(int first, int count, FourBitRows& out) const;
  void read_groups(int64_t stored_row, int row, FourBitRows& out) const;
  float scale_at(int64_t index) const;
  int zero_at(int64_t row, int64_t group) const;
  bool is_transposed() const { return scheme_.format >= FourBitFormat::kGptq; }

  const Checkpoint& checkpoint_;
  const TensorSlice& slice_;
  const QuantizationConfig& config_;
  int64_t outputs_;  // of one matrix
  int64_t inputs_;
  int64_t groups_ = 1;  // in a row
  FourBitScheme scheme_;
  std::vector<std::string> names_;
  Part codes_;
  Part scales_;
  Part zeros_;   // if it is absent, kSymmetricZero
  Part factor_;  // NVFP4's, for all matrices or for each
  bool factor_divides_ = false;
};

// `dense` in a four-bit format, with the largest groups that a tile can have within `group_cols`.
// None if the kernels cannot take that, or the cuts of `spec`.
std::optional<Weight> in_four_bits(Weight dense, const WeightSpec& spec, bool is_integer,
                                   int group_cols, DType group_dtype);

// The same for stored tensors, one for each slice, so that fusing and cutting alter no value. None
// also if their formats differ.
std::optional<Weight> in_four_bits(Weight dense, const WeightSpec& spec,
                                   std::span<const StoredFourBit> stored);

}  // namespace outrider
