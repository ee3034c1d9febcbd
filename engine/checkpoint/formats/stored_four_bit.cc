#include "engine/checkpoint/formats/stored_four_bit.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/error.h"
#include "core/fp8.h"
#include "engine/checkpoint/formats/fp8.h"

namespace outrider {
namespace {

constexpr float kFloat16Max = 65504;

// "m." of "m.weight".
std::string module_of(const std::string& name) {
  return name.ends_with(".weight") ? name.substr(0, name.rfind('.') + 1) : name + ".";
}

// Where a word of AWQ has the code of this output, among its eight.
int awq_nibble(int64_t output) { return static_cast<int>(output % 2 * 4 + output % 8 / 2); }

// Swaps nibble j of word i with nibble i of word j, in ever smaller blocks.
void transpose_nibbles(std::array<uint32_t, kCodesPerWord>& words) {
  constexpr std::array<std::pair<int, uint32_t>, 3> kRounds = {
      {{4, 0x0000FFFF}, {2, 0x00FF00FF}, {1, 0x0F0F0F0F}}};
#pragma GCC unroll 3
  for (const auto& [distance, mask] : kRounds) {
#pragma GCC unroll 8
    for (int i = 0; i < kCodesPerWord; ++i) {
      if ((i & distance) != 0) continue;
      const uint32_t difference = (words[i] >> 4 * distance ^ words[i + distance]) & mask;
      words[i] ^= difference << 4 * distance;
      words[i + distance] ^= difference;
    }
  }
}

}  // namespace

bool is_four_bit(const Checkpoint& checkpoint, const std::string& name) {
  const auto& tensors = checkpoint.tensors();
  if (const auto found = tensors.find(name); found != tensors.end()) {
    return found->second.stored_type == "U8" && tensors.contains(name + "_scale");
  }
  return tensors.contains(name + "_packed") || tensors.contains(name + "_blocks") ||
         tensors.contains(module_of(name) + "qweight");
}

template <class T>
T StoredFourBit::Part::at(int64_t index) const {
  T value;
  std::memcpy(&value, tensor->bytes.data() + index * sizeof(T), sizeof(T));
  return value;
}

StoredFourBit::StoredFourBit(const Checkpoint& checkpoint, const TensorSlice& slice,
                             const QuantizationConfig& config)
    : checkpoint_(checkpoint),
      slice_(slice),
      config_(config),
      outputs_(slice.shape.size() > 1 ? slice.shape[slice.shape.size() - 2] : 1),
      inputs_(slice.shape.back()) {
  const std::string& name = slice.name;
  require(slice.shape.size() > 1 && inputs_ % kCodesPerWord == 0 && slice.col_stride.step == 1,
          "tensor ", name, " cannot be in four bits");
  if (has(name)) {
    open_fp4(name);
  } else if (has(name + "_blocks")) {
    open_blocks();
  } else if (!has(name + "_packed")) {
    open_transposed();
  } else if (checkpoint.tensors().at(name + "_packed").stored_type == "U8") {
    open_fp4(name + "_packed");
  } else {
    open_packed_int4();
  }
}

StoredFourBit::Part StoredFourBit::find(const std::string& name,
                                        std::initializer_list<std::string_view> types,
                                        std::optional<std::vector<int64_t>> shape) {
  require(has(name), slice_.name, " is stored in four bits, but the checkpoint has no tensor ",
          name);
  Part part{name, &checkpoint_.tensors().at(name)};
  require(std::ranges::count(types, part.tensor->stored_type) > 0, label_of(name, *part.tensor),
          " has the unsupported type ", part.tensor->stored_type);
  if (shape) require_shape(part, std::move(*shape));
  names_.push_back(name);
  return part;
}

void StoredFourBit::require_shape(const Part& part, std::vector<int64_t> shape) const {
  shape.insert(shape.begin(), slice_.shape.begin(), slice_.shape.end() - 2);
  if (squeezed(part.tensor->shape) == squeezed(shape)) return;
  fail(ErrorCode::kInvalidArgument, label_of(part.name, *part.tensor), " has the shape ",
       shape_text(part.tensor->shape), ", but config.json implies ", shape_text(shape));
}

// Takes the config's scheme of these formats whose groups fit the scales. Of two that do, the one
// without zero points, since that does not insist on them.
void StoredFourBit::choose_scheme(std::initializer_list<FourBitFormat> formats) {
  const auto groups_of = [&](const FourBitScheme& scheme) {
    return scheme.group_cols == 0 ? 1 : ceil_div<int64_t>(inputs_, scheme.group_cols);
  };
  const std::vector<int64_t>& shape = scales_.tensor->shape;
  const int64_t stored = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
  const int64_t rows =
      std::reduce(slice_.shape.begin(), slice_.shape.end() - 1, int64_t{1}, std::multiplies<>());
  const auto misfit = [&](const FourBitScheme& scheme) {
    return std::tuple(std::ranges::count(formats, scheme.format) == 0,
                      groups_of(scheme) * rows != stored, scheme.has_zero_points);
  };
  const auto best = std::ranges::min_element(config_.four_bit, {}, misfit);
  require(best != config_.four_bit.end() && !std::get<0>(misfit(*best)),
          label_of(scales_.name, *scales_.tensor),
          " belongs to a four-bit format that config.json's quantization_config does not name");
  scheme_ = *best;
  groups_ = groups_of(scheme_);
  require_shape(scales_,
                is_transposed() ? std::vector{groups_, outputs_} : std::vector{outputs_, groups_});
}

void StoredFourBit::open_blocks() {
  scales_ = find(slice_.name + "_scales", {"U8", "F8_E8M0"});
  choose_scheme({FourBitFormat::kMxfp4});
  require(inputs_ % kMxfp4Group == 0, label_of(scales_.name, *scales_.tensor), " is for groups of ",
          kMxfp4Group, ", but config.json implies ", inputs_, " inputs");
  codes_ = find(slice_.name + "_blocks", {"U8"}, {{outputs_, groups_, kMxfp4Group / 2}});
}

void StoredFourBit::open_fp4(const std::string& codes_name) {
  scales_ = find(slice_.name + "_scale", {"F8_E4M3", "U8", "F8_E8M0"});
  choose_scheme({is_fp8(*scales_.tensor) ? FourBitFormat::kNvfp4 : FourBitFormat::kMxfp4});
  codes_ = find(codes_name, {"U8"}, {{outputs_, inputs_ / 2}});
  if (scheme_.format == FourBitFormat::kMxfp4) return;
  factor_divides_ = codes_name != slice_.name;
  factor_ = find(slice_.name + (factor_divides_ ? "_global_scale" : "_scale_2"), {"F32"});
  if (factor_.tensor->bytes.size() != sizeof(float)) require_shape(factor_, {});
}

void StoredFourBit::open_packed_int4() {
  const std::string& name = slice_.name;
  scales_ = find(name + "_scale", {"F16", "BF16", "F32"});
  choose_scheme({FourBitFormat::kPackedInt4});
  codes_ = find(name + "_packed", {"I32"}, {{outputs_, inputs_ / kCodesPerWord}});
  if (scheme_.has_zero_points || has(name + "_zero_point")) {
    zeros_ = find(name + "_zero_point", {"I32"},
                  {{ceil_div<int64_t>(outputs_, kCodesPerWord), groups_}});
  }
  if (has(name + "_shape")) find(name + "_shape", {"I64", "I32"});  // the config tells it too
  check_group_order(name + "_g_idx");
}

void StoredFourBit::open_transposed() {
  const std::string module = module_of(slice_.name);
  require(slice_.shape.size() == 2, "tensor ", module, "qweight cannot hold several experts");
  scales_ = find(module + "scales", {"F16", "BF16", "F32"});
  choose_scheme({FourBitFormat::kGptq, FourBitFormat::kGptqV2, FourBitFormat::kAwq});
  const int64_t output_words = ceil_div<int64_t>(outputs_, kCodesPerWord);
  codes_ =
      find(module + "qweight", {"I32"},
           scheme_.format == FourBitFormat::kAwq ? std::vector{inputs_, output_words}
                                                 : std::vector{inputs_ / kCodesPerWord, outputs_});
  zeros_ = find(module + "qzeros", {"I32"}, {{groups_, output_words}});
  check_group_order(module + "g_idx");
  pass_over_zero_bias(module + "bias");
}

// The tensor is checked as well as the config, which may have been edited.
void StoredFourBit::check_group_order(const std::string& name) {
  if (!has(name)) return;
  const Part order = find(name, {"I32"}, {{inputs_}});
  const auto count = static_cast<int64_t>(order.tensor->bytes.size() / sizeof(int32_t));
  for (int64_t i = 0; i < count; ++i) {
    if (order.at<int32_t>(i) == (groups_ == 1 ? 0 : i % inputs_ / scheme_.group_cols)) continue;
    fail(ErrorCode::kInvalidArgument, label_of(name, *order.tensor),
         " puts the groups in activation order (desc_act), which is not supported");
  }
}

// AutoGPTQ wrote one for every layer, whether the model has it or not.
void StoredFourBit::pass_over_zero_bias(const std::string& name) {
  const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
  if (has(name) && std::ranges::all_of(checkpoint_.tensors().at(name).bytes, is_zero)) {
    names_.push_back(name);
  }
}

DType StoredFourBit::group_dtype() const {
  return scales_.tensor->dtype == DType::kBFloat16 ? DType::kBFloat16 : DType::kFloat16;
}

void StoredFourBit::read(int first, FourBitRows& out) const {
  const int count = std::min(out.rows(), slice_.rows.size() - first);
  read_codes(first, count, out);
  for (int row = 0; row < count; ++row) read_groups(slice_.stored_row(first + row), row, out);
}

void StoredFourBit::read_codes(int first, int count, FourBitRows& out) const {
  if (scheme_.format == FourBitFormat::kAwq) return read_awq_codes(first, count, out);
  const int first_word = slice_.cols.begin / kCodesPerWord;
  const int words = slice_.cols.size() / kCodesPerWord;
  if (is_transposed()) {
    for (int word = 0; word < words; ++word) {
      for (int row = 0; row < count; ++row) {
        out.codes(row)[word] =
            codes_.at<uint32_t>((first_word + word) * outputs_ + slice_.stored_row(first + row));
      }
    }
    return;
  }
  for (int row = 0; row < count; ++row) {
    const int64_t start = slice_.stored_row(first + row) * inputs_ + slice_.cols.begin;
    std::memcpy(out.codes(row), codes_.tensor->bytes.data() + start / 2, words * sizeof(uint32_t));
  }
}

void StoredFourBit::read_awq_codes(int first, int count, FourBitRows& out) const {
  const int64_t stride = ceil_div<int64_t>(outputs_, kCodesPerWord);
  for (int col = 0; col < slice_.cols.size(); col += kCodesPerWord) {
    std::array<uint32_t, kCodesPerWord> block{};  // eight columns of eight outputs
    int64_t held = -1;
    for (int row = 0; row < count; ++row) {
      const int64_t output = slice_.stored_row(first + row);
      if (output / kCodesPerWord != held) {
        held = output / kCodesPerWord;
        for (int i = 0; i < kCodesPerWord; ++i) {
          block[i] = codes_.at<uint32_t>((slice_.cols.begin + col + i) * stride + held);
        }
        transpose_nibbles(block);
      }
      out.codes(row)[col / kCodesPerWord] = block[awq_nibble(output)];
    }
  }
}

void StoredFourBit::read_groups(int64_t stored_row, int row, FourBitRows& out) const {
  const int stored_cols = groups_ == 1 ? static_cast<int>(inputs_) : scheme_.group_cols;
  int64_t stored = slice_.cols.begin / stored_cols;
  int group = 0;
  for (int col = slice_.cols.begin; col < slice_.cols.end; col += out.group_cols(), ++group) {
    if (col >= (stored + 1) * stored_cols) ++stored;
    out.scales(row)[group] =
        scale_at(is_transposed() ? stored * outputs_ + stored_row : stored_row * groups_ + stored);
    if (scheme_.is_integer()) out.zeros(row)[group] = zero_at(stored_row, stored);
  }
  // The rest of a last, partial group must stand for zeros.
  for (int col = slice_.cols.size(); col < std::min(group * out.group_cols(), out.cols());
       col += kCodesPerWord) {
    out.codes(row)[col / kCodesPerWord] = out.zeros(row)[group - 1] * kEachNibble;
  }
  if (factor_.tensor == nullptr) return;
  const bool is_shared = factor_.tensor->bytes.size() == sizeof(float);
  const auto factor = factor_.at<float>(is_shared ? 0 : stored_row / outputs_);
  out.factor(row) = factor_divides_ ? 1 / factor : factor;
  if (std::isfinite(factor) && std::isfinite(out.factor(row))) return;
  fail(ErrorCode::kInvalidArgument, label_of(factor_.name, *factor_.tensor), " holds the scale ",
       factor);
}

float StoredFourBit::scale_at(int64_t index) const {
  float scale = 0;
  float most = std::numeric_limits<float>::max();
  if (const std::optional<DType> dtype = scales_.tensor->dtype) {
    to_float(scales_.tensor->bytes.data() + index * size_of(*dtype), *dtype, {&scale, 1});
    if (dtype == DType::kFloat32) most = kFloat16Max;
  } else if (scheme_.format == FourBitFormat::kNvfp4) {
    scale = widen_fp8(scales_.at<uint8_t>(index));
  } else {
    scale = std::bit_cast<float>(uint32_t{scales_.at<uint8_t>(index)} << 23);  // 2^-127 gives 0
  }
  if (std::fabs(scale) <= most) return scale;
  fail(ErrorCode::kInvalidArgument, label_of(scales_.name, *scales_.tensor), " holds the scale ",
       scale);
}

int StoredFourBit::zero_at(int64_t row, int64_t group) const {
  if (zeros_.tensor == nullptr) return kSymmetricZero;
  const int64_t output = row % outputs_;
  const int64_t words = ceil_div<int64_t>(outputs_, kCodesPerWord);
  const int64_t word = row / outputs_ * words + output / kCodesPerWord;
  auto zeros = zeros_.at<uint32_t>(is_transposed() ? group * words + word : word * groups_ + group);
  // GPTQModel subtracts from the whole word, so a zero point of 0 borrows from its neighbour.
  if (scheme_.format == FourBitFormat::kGptq) zeros += kEachNibble;
  const int64_t nibble =
      scheme_.format == FourBitFormat::kAwq ? awq_nibble(output) : output % kCodesPerWord;
  return static_cast<int>(zeros >> 4 * nibble & 15);
}

std::optional<Weight> in_four_bits(Weight dense, const WeightSpec& spec, bool is_integer,
                                   int group_cols, DType group_dtype) {
  dense.format = is_integer ? WeightFormat::kInt4 : WeightFormat::kFp4;
  dense.group_dtype = group_dtype;
  dense.block_cols = std::gcd(group_cols, FourBitTile::kCols);
  int unit = std::gcd(dense.outputs(), dense.cols);
  for (const TensorSlice& slice : spec.slices) {
    unit = std::gcd(unit, slice.to_row);
    if (group_cols > 0 && slice.cols.size() > 0) {
      dense.block_cols = std::gcd(dense.block_cols, slice.cols.begin);
    }
  }
  const int least_group = is_integer ? kMinInt4Group : kNvfp4Group;
  if (unit % FourBitTile::kRows != 0 || dense.block_cols < least_group) return std::nullopt;
  return dense;
}

std::optional<Weight> in_four_bits(Weight dense, const WeightSpec& spec,
                                   std::span<const StoredFourBit> stored) {
  const bool is_integer = stored.front().scheme().is_integer();
  const DType group_dtype = stored.front().group_dtype();
  int group_cols = 0;
  for (const StoredFourBit& part : stored) {
    if (part.scheme().is_integer() != is_integer || part.group_dtype() != group_dtype) {
      return std::nullopt;
    }
    group_cols = std::gcd(group_cols, part.scheme().group_cols);
  }
  dense.is_symmetric = std::ranges::all_of(stored, &StoredFourBit::is_symmetric);
  return in_four_bits(dense, spec, is_integer, group_cols, group_dtype);
}

}  // namespace outrider
