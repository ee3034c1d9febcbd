#pragma once

#include <span>
#include <type_traits>
#include <vector>

#include "core/device.h"
#include "core/error.h"
#include "core/matrix.h"

namespace outrider {

// An array in device memory, zeroed at first. Its address never changes, so graphs may hold it.
template <class T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  Buffer() = default;
  Buffer(Device& device, size_t size)
      : device_(&device), memory_(device.allocate(size * sizeof(T))), size_(size) {}
  Buffer(Device& device, const std::vector<T>& values) : Buffer(device, values.size()) {
    upload(values);
  }

  T* data() const { return static_cast<T*>(memory_.get()); }
  size_t size() const { return size_; }

  void upload(std::span<const T> values, size_t offset = 0) {
    ensure(offset + values.size() <= size_, "upload past the end of a buffer");
    device_->upload(data() + offset, values.data(), values.size_bytes());
  }

  std::vector<T> download() const {
    std::vector<T> values(size_);
    device_->download(values.data(), data(), size_ * sizeof(T));
    return values;
  }

 private:
  Device* device_ = nullptr;
  Memory memory_;
  size_t size_ = 0;
};

// A Matrix that owns its device memory.
class MatrixBuffer {
 public:
  MatrixBuffer() = default;
  MatrixBuffer(Device& device, DType dtype, int rows, int cols)
      : view_{nullptr, dtype, rows, cols} {
    memory_ = device.allocate(view_.bytes());
    view_.data = memory_.get();
  }

  const Matrix& view() const { return view_; }
  Matrix top(int rows) const { return view_.top(rows); }

 private:
  Matrix view_;
  Memory memory_;
};

}  // namespace outrider
