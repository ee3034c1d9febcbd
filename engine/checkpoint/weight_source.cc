#include "engine/checkpoint/weight_source.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

#include "engine/ops/ops.h"

namespace outrider {
namespace {

bool is_rope_table(const std::string& name) {
  return name.ends_with(".rotary_emb.inv_freq") || name.ends_with(".rotary_emb.cos_cached") ||
         name.ends_with(".rotary_emb.sin_cached");
}

template <class Integer>
std::vector<int64_t> widened(std::span<const std::byte> bytes) {
  std::vector<Integer> values(bytes.size() / sizeof(Integer));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return {values.begin(), values.end()};
}

std::vector<int64_t> stored_shape(const TensorSlice& slice) {
  std::vector<int64_t> shape = slice.shape;
  if (slice.is_transposed) std::swap(shape.back(), shape[shape.size() - 2]);
  return shape;
}

// Where a row of a slice starts in the mapped file, of which only what is touched gets read.
const std::byte* stored_row(const TensorSlice& slice, const StoredTensor& tensor, int row) {
  const size_t value_bytes = tensor.dtype ? size_of(*tensor.dtype) : 1;
  const int64_t inputs = slice.shape.back();
  const int64_t output = slice.stored_row(row);
  const int64_t input = slice.col_stride.of(slice.cols.begin);
  if (!slice.is_transposed) return tensor.bytes.data() + (output * inputs + input) * value_bytes;
  const int64_t outputs = tensor.shape.back();
  return tensor.bytes.data() +
         ((output / outputs * inputs + input) * outputs + output % outputs) * value_bytes;
}

// Copies a row of a slice, whose values may lie apart.
void gather_row(const TensorSlice& slice, const StoredTensor& tensor, int row, std::byte* out) {
  const size_t value_bytes = tensor.dtype ? size_of(*tensor.dtype) : 1;
  const std::byte* stored = stored_row(slice, tensor, row);
  const int64_t step = slice.col_stride.step * (slice.is_transposed ? tensor.shape.back() : 1);
  if (step == 1) {
    std::memcpy(out, stored, slice.cols.size() * value_bytes);
    return;
  }
  for (int col = 0; col < slice.cols.size(); ++col) {
    for (size_t byte = 0; byte < value_bytes; byte += 2) {  // FP8 is never stored so
      std::memcpy(out + col * value_bytes + byte, stored + col * step * value_bytes + byte, 2);
    }
  }
}

}  // namespace

WeightSource::WeightSource(const WeightOrigin& origin, Device* device)
    : quantization_(origin.folder.empty() ? QuantizationConfig()
                                          : read_quantization_config(origin.folder)),
      quantizes_(origin.quantizes && !quantization_.is_quantized()),
      device_(device),
      dtype_(origin.dtype) {
  if (!origin.random) checkpoint_.emplace(origin.folder);
  if (device == nullptr) return;
  if (origin.random) random_.emplace(*device);
  uploader_.emplace(*device);
}

int WeightSource::input_unit() const {
  int unit = quantization_.is_fp8 || quantizes_ ? 2 * kColumnUnit : kColumnUnit;
  if (!quantization_.blocks.empty()) unit = kFp8Group;
  for (const FourBitScheme& scheme : quantization_.four_bit) {
    unit = std::max(unit, std::gcd(scheme.group_cols, FourBitTile::kCols));
  }
  return unit;
}

bool WeightSource::has(const std::string& name) const {
  return checkpoint_ && (checkpoint_->tensors().contains(name) || is_four_bit(*checkpoint_, name));
}

const StoredTensor& WeightSource::find(const std::string& name, const std::vector<int64_t>& shape) {
  require(checkpoint_->tensors().contains(name), "the checkpoint has no tensor ", name);
  const StoredTensor& tensor = checkpoint_->tensors().at(name);
  require(tensor.shape == shape, label_of(name, tensor), " has the shape ",
          shape_text(tensor.shape), ", but config.json implies ", shape_text(shape));
  used_.insert(name);
  return tensor;
}

const StoredTensor& WeightSource::find_floats(const std::string& name,
                                              const std::vector<int64_t>& shape) {
  const StoredTensor& tensor = find(name, shape);
  require(tensor.dtype.has_value(), label_of(name, tensor), " has the unsupported type ",
          tensor.stored_type);
  return tensor;
}

std::optional<float> WeightSource::read_number(const std::string& name) {
  if (!checkpoint_) return std::nullopt;
  const StoredTensor& tensor = find_floats(name, {1});
  float value = 0;
  to_float(tensor.bytes.data(), tensor.dtype.value_or(dtype_), {&value, 1});
  return value;
}

std::optional<std::vector<int64_t>> WeightSource::read_integers(const std::string& name, int size) {
  if (!checkpoint_) return std::nullopt;
  const StoredTensor& tensor = find(name, {size});
  if (tensor.stored_type == "I32") return widened<int32_t>(tensor.bytes);
  require(tensor.stored_type == "I64", label_of(name, tensor), " has the type ", tensor.stored_type,
          ", not I64 or I32");
  return widened<int64_t>(tensor.bytes);
}

StoredScales WeightSource::find_scales(const TensorSlice& slice) {
  require(!slice.is_transposed && slice.row_stride.step == 1 && slice.col_stride.step == 1,
          label_of(slice.name, find(slice.name, stored_shape(slice))),
          " is interleaved or transposed, which is not supported in FP8");
  StoredScales scales(*checkpoint_, slice.name, quantization_);
  used_.insert(scales.name());
  return scales;
}

StoredFourBit WeightSource::find_four_bit(const TensorSlice& slice) {
  StoredFourBit stored(*checkpoint_, slice, quantization_);
  used_.insert(stored.names().begin(), stored.names().end());
  return stored;
}

Weight WeightSource::dense_form(const WeightSpec& spec) const {
  Weight weight = Matrix{nullptr, dtype_, spec.rows, spec.cols};
  weight.experts = spec.experts;
  return weight;
}

Weight WeightSource::stored_form(const WeightSpec& spec) {
  const Weight dense = dense_form(spec);
  if (!checkpoint_) return in_usual_format(dense, spec, quantization_);
  std::vector<StoredFourBit> four_bit;
  std::vector<StoredScales> fp8;
  for (const TensorSlice& slice : spec.slices) {
    if (is_four_bit(*checkpoint_, slice.name)) {
      four_bit.push_back(find_four_bit(slice));
    } else if (is_fp8(find(slice.name, stored_shape(slice)))) {
      fp8.push_back(find_scales(slice));
    }
  }
  if (fp8.size() == spec.slices.size()) return in_fp8(dense, common_block(spec, fp8));
  if (four_bit.size() != spec.slices.size()) return dense;
  return in_four_bits(dense, spec, four_bit).value_or(dense);
}

Weight WeightSource::allocate(Weight form) {
  bytes_[static_cast<int>(form.format)] += form.bytes();
  if (device_ == nullptr) return form;
  form.data = memory_.emplace_back(device_->allocate(form.data_bytes())).get();
  if (form.scale_rows() > 0) {
    form.scales =
        static_cast<float*>(memory_.emplace_back(device_->allocate(form.scale_bytes())).get());
  }
  return form;
}

// Whole rows of the weight are put together on the host, except where slices share a row.
void WeightSource::upload_rows(const TensorSlice& slice, const Weight& weight,
                               const std::function<void(int, std::byte*)>& convert) {
  const size_t value_bytes = weight.row_bytes() / weight.cols;
  const size_t bytes = slice.cols.size() * value_bytes;
  uploader_->upload({.destination = static_cast<std::byte*>(weight.row(slice.to_row)) +
                                    slice.to_col * value_bytes,
                     .count = slice.rows.size(),
                     .bytes = bytes,
                     .pitch = slice.rows.size() == 1 ? bytes : weight.row_bytes()},
                    convert);
}

// For a tensor that is in the weight's format already.
void WeightSource::upload_as_stored(const TensorSlice& slice, const StoredTensor& tensor,
                                    const Weight& weight) {
  if (slice.cols.size() == slice.shape.back() && slice.cols.size() == weight.cols &&
      slice.row_stride.step == 1 && !slice.is_transposed) {
    return device_->upload(weight.row(slice.to_row), stored_row(slice, tensor, 0),
                           slice.rows.size() * weight.row_bytes());
  }
  upload_rows(slice, weight, [&](int row, std::byte* out) { gather_row(slice, tensor, row, out); });
}

void WeightSource::fill_dense(const TensorSlice& slice, const Weight& weight) {
  const auto convert_rows = [&](const std::function<void(int, std::span<float>)>& read) {
    if (!weight.present()) return;
    upload_rows(slice, weight, [&](int row, std::byte* out) {
      std::vector<float> values(slice.cols.size());
      read(row, values);
      from_float(values, out, dtype_);
    });
  };
  if (is_four_bit(*checkpoint_, slice.name)) {
    const StoredFourBit stored = find_four_bit(slice);
    return convert_rows([&](int row, std::span<float> values) {
      FourBitRows rows(stored.scheme().is_integer(), 1, slice.cols.size(), kCodesPerWord);
      stored.read(row, rows);
      rows.widen(0, values);
    });
  }
  if (const StoredTensor& codes = find(slice.name, stored_shape(slice)); is_fp8(codes)) {
    const StoredScales scales = find_scales(slice);
    return convert_rows([&](int row, std::span<float> values) {
      scales.dequantize(stored_row(slice, codes, row), slice.rows.begin + row, slice.cols.begin,
                        values);
    });
  }
  const StoredTensor& tensor = find_floats(slice.name, stored_shape(slice));
  if (tensor.dtype == dtype_ && weight.present()) return upload_as_stored(slice, tensor, weight);
  convert_rows([&](int row, std::span<float> values) {
    std::vector<std::byte> stored(values.size_bytes());
    gather_row(slice, tensor, row, stored.data());
    to_float(stored.data(), tensor.dtype.value_or(dtype_), values);
  });
}

void WeightSource::fill_fp8(const WeightSpec& spec, const Weight& weight) {
  std::vector<StoredScales> scales;
  scales.reserve(spec.slices.size());
  for (const TensorSlice& slice : spec.slices) scales.push_back(find_scales(slice));
  const std::vector<float> gathered = gather_scales(weight, spec, scales);
  if (!weight.present()) return;
  device_->upload(weight.scales, gathered.data(), weight.scale_bytes());
  for (const TensorSlice& slice : spec.slices) {
    upload_as_stored(slice, find(slice.name, slice.shape), weight);
  }
}

// Each row of tiles lies within one slice. A check leaves the scales unread, since they are up to a
// ninth of the file.
void WeightSource::fill_four_bit(const WeightSpec& spec, const Weight& weight) {
  if (!weight.present()) return;
  constexpr int kRows = FourBitTile::kRows;
  std::vector<float> row_scales(weight.scale_rows());
  const size_t bytes = kRows * weight.row_bytes();
  for (const TensorSlice& slice : spec.slices) {
    const StoredFourBit stored = find_four_bit(slice);
    const auto repack = [&](int index, std::byte* tiles) {
      FourBitRows rows(weight.tile().is_integer, kRows, weight.cols, weight.block_cols);
      stored.read(index * kRows, rows);
      rows.pack(weight, tiles);
      for (int row = 0; !row_scales.empty() && row < kRows; ++row) {
        row_scales[slice.to_row + index * kRows + row] = rows.factor(row);
      }
    };
    uploader_->upload({weight.row(slice.to_row), ceil_div(slice.rows.size(), kRows), bytes, bytes},
                      repack);
  }
  if (!row_scales.empty()) device_->upload(weight.scales, row_scales.data(), weight.scale_bytes());
}

Weight WeightSource::load_in(const Weight& form, const WeightSpec& spec) {
  const Weight weight = allocate(form);
  if (random_) random_->fill(spec, weight);
  if (!checkpoint_) return weight;
  if (weight.is_fp8()) {
    fill_fp8(spec, weight);
  } else if (weight.is_four_bit()) {
    fill_four_bit(spec, weight);
  } else {
    for (const TensorSlice& slice : spec.slices) fill_dense(slice, weight);
  }
  return weight;
}

Matrix WeightSource::load(const WeightSpec& spec) {
  return load_in(dense_form(spec), spec).matrix();
}

Matrix WeightSource::load_floats(const WeightSpec& spec, const FloatOptions& options) {
  std::vector<float> values(spec.cols, options.made_up);
  if (checkpoint_) {
    const TensorSlice& slice = spec.slices.at(0);
    const StoredTensor& tensor = find_floats(slice.name, slice.shape);
    to_float(stored_row(slice, tensor, 0), tensor.dtype.value_or(dtype_), values);
    for (float& value : values) value += options.offset;
  }
  Matrix vector{nullptr, DType::kFloat32, 1, spec.cols};
  bytes_[static_cast<int>(WeightFormat::kDense)] += vector.bytes();
  if (device_ == nullptr) return vector;
  vector.data = memory_.emplace_back(device_->allocate(vector.bytes())).get();
  device_->upload(vector.data, values.data(), vector.bytes());
  return vector;
}

Weight WeightSource::load_and_quantize(const WeightSpec& spec) {
  const Weight form = in_fp8(dense_form(spec), {1, spec.cols});
  if (!checkpoint_) return load_in(form, spec);
  const Weight weight = allocate(form);
  MatrixBuffer dense;
  if (device_ != nullptr) dense = MatrixBuffer(*device_, dtype_, spec.rows, spec.cols);
  for (const TensorSlice& slice : spec.slices) fill_dense(slice, dense.view());
  if (device_ == nullptr) return weight;
  quantize_weight(*device_, dense.view(), weight);
  device_->synchronize();
  return weight;
}

Weight WeightSource::load_as_stored(const WeightSpec& spec) {
  const Weight form = stored_form(spec);
  for (const TensorSlice& slice : spec.slices) {
    if (!checkpoint_ || form.format != WeightFormat::kDense || !first_widened_.empty()) break;
    if (is_four_bit(*checkpoint_, slice.name) || is_fp8(find(slice.name, stored_shape(slice)))) {
      first_widened_ = slice.name;
    }
  }
  return load_in(form, spec);
}

Weight WeightSource::load_weight(const WeightSpec& spec) {
  return quantizes_ ? load_and_quantize(spec) : load_as_stored(spec);
}

size_t WeightSource::bytes() const { return std::reduce(bytes_.begin(), bytes_.end()); }

std::string WeightSource::describe_formats() const {
  if (bytes_.front() == bytes() && first_widened_.empty()) return "";
  const std::array<std::string_view, 4> names = {name_of(dtype_), "FP8", "INT4", "FP4"};
  std::string text;
  for (int format = std::ssize(bytes_) - 1; format >= 0; --format) {
    if (bytes_[format] == 0) continue;
    text += concat(text.empty() ? "" : ", ", (100 * bytes_[format] + bytes() / 2) / bytes(), "% ",
                   names[format]);
  }
  if (first_widened_.empty()) return text;
  return concat(text, "; quantised tensors such as ", first_widened_,
                " were widened, being fused with another format or cut too finely");
}

void WeightSource::skip(std::string_view prefix) {
  if (!checkpoint_) return;
  for (const auto& [name, tensor] : checkpoint_->tensors()) {
    if (name.starts_with(prefix)) used_.insert(name);
  }
}

void WeightSource::require_all_used(std::string_view prefix) const {
  if (!checkpoint_) return;
  for (const auto& [name, tensor] : checkpoint_->tensors()) {
    // Old versions of Transformers saved the RoPE tables, which follow from the config.
    if (!name.starts_with(prefix) || is_rope_table(name) || is_calibration(name)) continue;
    require(used_.contains(name), label_of(name, tensor),
            " has no place in the model that config.json describes");
  }
}

}  // namespace outrider
