#include "engine/checkpoint/weight_source.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

#include "engine/ops/ops.h"

namespace outrider {
namespace {

constexpr size_t kUploadBytes = size_t{4} << 20;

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

// Where a row of a slice starts in the mapped file, of which only what is touched gets read.
const std::byte* stored_row(const TensorSlice& slice, const StoredTensor& tensor, int row) {
  const size_t value_bytes = tensor.dtype ? size_of(*tensor.dtype) : 1;
  return tensor.bytes.data() +
         ((slice.rows.begin + row) * slice.shape.back() + slice.cols.begin) * value_bytes;
}

// `convert` writes one of the slice's rows in the weight's format. Whole rows of the weight are put
// together on the host, except where slices share a row.
void upload_rows(Device& device, const TensorSlice& slice, const Weight& weight,
                 const std::function<void(int, std::byte*)>& convert) {
  const int rows = slice.rows.size();
  const size_t value_bytes = weight.row_bytes() / weight.cols;
  const size_t slice_row_bytes = slice.cols.size() * value_bytes;
  const size_t pitch = rows == 1 ? slice_row_bytes : weight.row_bytes();
  const int block_rows = static_cast<int>(std::max<size_t>(1, kUploadBytes / weight.row_bytes()));
  std::vector<std::byte> block(std::min(rows, block_rows) * pitch);
  for (int first = 0; first < rows; first += block_rows) {
    const int count = std::min(block_rows, rows - first);
    for (int row = 0; row < count; ++row) convert(first + row, block.data() + row * pitch);
    device.upload(
        static_cast<std::byte*>(weight.row(slice.to_row + first)) + slice.to_col * value_bytes,
        block.data(), (count - 1) * pitch + slice_row_bytes);
  }
}

// For a tensor that is in the weight's format already.
void upload_as_stored(Device& device, const TensorSlice& slice, const StoredTensor& tensor,
                      const Weight& weight) {
  const size_t bytes = weight.row_bytes() / weight.cols * slice.cols.size();
  if (slice.cols.size() == slice.shape.back() && slice.cols.size() == weight.cols) {
    return device.upload(weight.row(slice.to_row), stored_row(slice, tensor, 0),
                         slice.rows.size() * bytes);
  }
  upload_rows(device, slice, weight, [&](int row, std::byte* out) {
    std::memcpy(out, stored_row(slice, tensor, row), bytes);
  });
}

}  // namespace

WeightSource::WeightSource(const WeightOrigin& origin, Device* device)
    : quantization_(origin.folder.empty() ? QuantizationConfig()
                                          : read_quantization_config(origin.folder)),
      quantizes_(origin.quantizes && !quantization_.is_fp8),
      device_(device),
      dtype_(origin.dtype) {
  if (!origin.random) checkpoint_.emplace(origin.folder);
  if (origin.random && device != nullptr) random_.emplace(*device);
}

int WeightSource::input_unit() const {
  if (!quantization_.blocks.empty()) return kFp8Group;
  return quantization_.is_fp8 || quantizes_ ? 2 * kColumnUnit : kColumnUnit;
}

bool WeightSource::has(const std::string& name) const {
  return checkpoint_ && checkpoint_->tensors().contains(name);
}

const StoredTensor& WeightSource::find(const std::string& name, const std::vector<int64_t>& shape) {
  require(has(name), "the checkpoint has no tensor ", name);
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

StoredScales WeightSource::find_scales(const std::string& name) {
  StoredScales scales(*checkpoint_, name, quantization_);
  used_.insert(scales.name());
  return scales;
}

Weight WeightSource::allocate(const WeightSpec& spec, std::optional<ScaleBlock> fp8) {
  Weight weight = Matrix{nullptr, dtype_, spec.rows, spec.cols};
  if (fp8) {
    weight.format = WeightFormat::kFp8;
    weight.block_rows = fp8->rows;
    weight.block_cols = fp8->cols;
  }
  bytes_ += weight.bytes();
  if (device_ == nullptr) return weight;
  weight.data = memory_.emplace_back(device_->allocate(weight.rows * weight.row_bytes())).get();
  if (fp8)
    weight.scales =
        static_cast<float*>(memory_.emplace_back(device_->allocate(weight.scale_bytes())).get());
  return weight;
}

// A weight without data is only checked.
void WeightSource::fill_dense(const WeightSpec& spec, const Weight& weight) {
  for (const TensorSlice& slice : spec.slices) {
    std::optional<StoredScales> scales;
    if (is_fp8(find(slice.name, slice.shape))) scales = find_scales(slice.name);
    const StoredTensor& tensor =
        scales ? find(slice.name, slice.shape) : find_floats(slice.name, slice.shape);
    if (!weight.present()) continue;
    if (tensor.dtype == dtype_) {
      upload_as_stored(*device_, slice, tensor, weight);
      continue;
    }
    std::vector<float> values(slice.cols.size());
    upload_rows(*device_, slice, weight, [&](int row, std::byte* out) {
      const std::byte* stored = stored_row(slice, tensor, row);
      if (scales) scales->dequantize(stored, slice.rows.begin + row, slice.cols.begin, values);
      if (tensor.dtype) to_float(stored, *tensor.dtype, values);
      from_float(values, out, dtype_);
    });
  }
}

Matrix WeightSource::load(const WeightSpec& spec) {
  const Weight weight = allocate(spec);
  if (checkpoint_) fill_dense(spec, weight);
  if (random_) random_->fill(spec, weight);
  return weight.matrix();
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
  bytes_ += vector.bytes();
  if (device_ == nullptr) return vector;
  vector.data = memory_.emplace_back(device_->allocate(vector.bytes())).get();
  device_->upload(vector.data, values.data(), vector.bytes());
  return vector;
}

Weight WeightSource::load_fp8(const WeightSpec& spec) {
  std::vector<StoredScales> scales;
  scales.reserve(spec.slices.size());
  for (const TensorSlice& slice : spec.slices) scales.push_back(find_scales(slice.name));
  const Weight weight = allocate(spec, common_block(spec, scales));
  const std::vector<float> gathered = gather_scales(weight, spec, scales);
  if (device_ == nullptr) return weight;
  device_->upload(weight.scales, gathered.data(), weight.scale_bytes());
  for (const TensorSlice& slice : spec.slices) {
    upload_as_stored(*device_, slice, find(slice.name, slice.shape), weight);
  }
  return weight;
}

Weight WeightSource::load_and_quantize(const WeightSpec& spec) {
  const Weight weight = allocate(spec, ScaleBlock{1, spec.cols});
  MatrixBuffer dense;
  if (device_ != nullptr) dense = MatrixBuffer(*device_, dtype_, spec.rows, spec.cols);
  fill_dense(spec, dense.view());
  if (device_ == nullptr) return weight;
  quantize_weight(*device_, dense.view(), weight);
  device_->synchronize();
  return weight;
}

Weight WeightSource::load_as_stored(const WeightSpec& spec) {
  const auto stored_as_fp8 = [&](const TensorSlice& slice) {
    return is_fp8(find(slice.name, slice.shape));
  };
  return checkpoint_ && std::ranges::all_of(spec.slices, stored_as_fp8) ? load_fp8(spec)
                                                                        : load(spec);
}

Weight WeightSource::load_weight(const WeightSpec& spec) {
  if (checkpoint_) return quantizes_ ? load_and_quantize(spec) : load_as_stored(spec);
  if (!quantizes_ && !quantization_.is_fp8) return load(spec);
  ScaleBlock block =
      quantization_.blocks.empty() ? ScaleBlock{1, spec.cols} : quantization_.blocks.front();
  for (const TensorSlice& slice : spec.slices) block.rows = std::gcd(block.rows, slice.to_row);
  const Weight weight = allocate(spec, block);
  if (random_) random_->fill(spec, weight);
  return weight;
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
