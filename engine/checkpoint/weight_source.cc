#include "engine/checkpoint/weight_source.h"

#include <algorithm>
#include <cstring>

#include "core/hash.h"

namespace outrider {
namespace {

constexpr size_t kUploadBytes = size_t{4} << 20;
constexpr int kRandomPoolValues = 1 << 22;
constexpr float kRandomBound = 0.035F;  // uniform, with a standard deviation of 0.02

std::string shape_text(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t size : shape) text += concat(text.empty() ? "" : ", ", size);
  return concat("[", text, "]");
}

std::string label(const std::string& name, const StoredTensor& tensor) {
  return concat("tensor ", name, " in ", tensor.file.filename().string());
}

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

void upload_floats(Device& device, const std::vector<float>& values, const Matrix& destination) {
  std::vector<std::byte> bytes(destination.bytes());
  from_float(values, bytes.data(), destination.dtype);
  device.upload(destination.data, bytes.data(), bytes.size());
}

}  // namespace

WeightSource::WeightSource(const WeightOrigin& origin, Device* device)
    : device_(device), dtype_(origin.dtype) {
  if (!origin.random) checkpoint_.emplace(origin.folder);
}

bool WeightSource::has(const std::string& name) const {
  return checkpoint_ && checkpoint_->tensors().contains(name);
}

const StoredTensor& WeightSource::find(const std::string& name, const std::vector<int64_t>& shape) {
  require(has(name), "the checkpoint has no tensor ", name);
  const StoredTensor& tensor = checkpoint_->tensors().at(name);
  require(tensor.shape == shape, label(name, tensor), " has the shape ", shape_text(tensor.shape),
          ", but config.json implies ", shape_text(shape));
  used_.insert(name);
  return tensor;
}

const StoredTensor& WeightSource::find_floats(const std::string& name,
                                              const std::vector<int64_t>& shape) {
  const StoredTensor& tensor = find(name, shape);
  require(tensor.dtype.has_value(), label(name, tensor), " has the unsupported type ",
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
  require(tensor.stored_type == "I64", label(name, tensor), " has the type ", tensor.stored_type,
          ", not I64 or I32");
  return widened<int64_t>(tensor.bytes);
}

Matrix WeightSource::load(const WeightSpec& spec) {
  Matrix weight{nullptr, dtype_, spec.rows, spec.cols};
  bytes_ += weight.bytes();
  if (device_ != nullptr)
    weight = buffers_.emplace_back(*device_, dtype_, spec.rows, spec.cols).view();
  if (!checkpoint_) {
    if (device_ != nullptr) randomize(spec, weight);
    return weight;
  }
  for (const TensorSlice& slice : spec.slices) {
    const StoredTensor& tensor = find_floats(slice.name, slice.shape);
    if (device_ != nullptr) copy(slice, tensor, weight);
  }
  return weight;
}

// Touches only the slice's bytes of the mapped file.
void WeightSource::copy(const TensorSlice& slice, const StoredTensor& tensor,
                        const Matrix& weight) {
  const DType stored = tensor.dtype.value_or(dtype_);
  const auto source_row = [&](int row) {
    return tensor.bytes.data() +
           ((slice.rows.begin + row) * slice.shape.back() + slice.cols.begin) * size_of(stored);
  };
  const int rows = slice.rows.size();
  const size_t slice_row_bytes = slice.cols.size() * size_of(dtype_);
  if (stored == dtype_ && slice.cols.size() == slice.shape.back() &&
      slice.cols.size() == weight.cols) {
    device_->upload(weight.row(slice.to_row), source_row(0), rows * slice_row_bytes);
    return;
  }
  // Whole rows of the weight are put together on the host, except where slices share a row.
  const size_t pitch = rows == 1 ? slice_row_bytes : weight.row_bytes();
  const int block_rows = static_cast<int>(std::max<size_t>(1, kUploadBytes / weight.row_bytes()));
  std::vector<std::byte> block(std::min(rows, block_rows) * pitch);
  std::vector<float> values(slice.cols.size());
  for (int first = 0; first < rows; first += block_rows) {
    const int count = std::min(block_rows, rows - first);
    for (int row = 0; row < count; ++row) {
      if (stored == dtype_) {
        std::memcpy(block.data() + row * pitch, source_row(first + row), slice_row_bytes);
      } else {
        to_float(source_row(first + row), stored, values);
        from_float(values, block.data() + row * pitch, dtype_);
      }
    }
    device_->upload(
        static_cast<std::byte*>(weight.row(slice.to_row + first)) + slice.to_col * size_of(dtype_),
        block.data(), (count - 1) * pitch + slice_row_bytes);
  }
}

// Vectors are ones. A matrix is patched together from one pool of values, at the speed of a copy.
void WeightSource::randomize(const WeightSpec& spec, const Matrix& weight) {
  if (weight.rows == 1) return upload_floats(*device_, std::vector<float>(weight.cols, 1), weight);
  if (!random_pool_.view().present()) {
    std::vector<float> values(kRandomPoolValues);
    for (size_t i = 0; i < values.size(); ++i) values[i] = kRandomBound * signed_unit(mix_bits(i));
    random_pool_ = MatrixBuffer(*device_, dtype_, kRandomPoolValues, 1);
    upload_floats(*device_, values, random_pool_.view());
  }
  constexpr size_t kPatchValues = kRandomPoolValues / 2;
  const uint64_t seed = std::hash<std::string>()(spec.slices.front().name);
  const TensorSlice& last = spec.slices.back();
  const size_t size = weight.top(last.to_row + last.rows.size()).size();  // padding stays zero
  for (size_t done = 0; done < size; done += kPatchValues) {
    device_->copy(static_cast<std::byte*>(weight.data) + done * size_of(dtype_),
                  random_pool_.view().row(static_cast<int>(mix_bits(seed + done) % kPatchValues)),
                  std::min(kPatchValues, size - done) * size_of(dtype_));
  }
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
    if (!name.starts_with(prefix) || is_rope_table(name)) continue;
    require(used_.contains(name), label(name, tensor),
            " has no place in the model that config.json describes");
  }
}

}  // namespace outrider
