#pragma once

#include "core/device.h"
#include "core/portable.h"

namespace outrider {

// Hands out arrays from one allocation. Without memory it only adds up their sizes, so the same
// code both measures a layout and places it.
class Arena {
 public:
  explicit Arena(void* memory = nullptr) : memory_(static_cast<std::byte*>(memory)) {}

  template <class T>
  T* take(size_t count) {
    constexpr size_t kAlignment = 256;
    const size_t offset = used_bytes_;
    used_bytes_ += round_up(count * sizeof(T), kAlignment);
    return memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + offset);
  }

  size_t used_bytes() const { return used_bytes_; }

 private:
  std::byte* memory_;
  size_t used_bytes_ = 0;
};

// A Layout is a struct of pointers, whose constructor takes them from an Arena.
template <class Layout, class... Sizes>
size_t layout_bytes(const Sizes&... sizes) {
  Arena arena;
  [[maybe_unused]] const Layout layout(arena, sizes...);
  return arena.used_bytes();
}

// A Layout that owns its device memory.
template <class Layout>
class Allocated {
 public:
  template <class... Sizes>
  explicit Allocated(Device& device, const Sizes&... sizes)
      : memory_(device.allocate(layout_bytes<Layout>(sizes...))),
        arena_(memory_.get()),
        layout_(arena_, sizes...) {}

  const Layout* operator->() const { return &layout_; }

 private:
  Memory memory_;
  Arena arena_;
  Layout layout_;
};

}  // namespace outrider
