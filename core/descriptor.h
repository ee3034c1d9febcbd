#pragma once

#include <utility>

namespace outrider {

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }
  // The caller must close what this returns.
  int release() { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

}  // namespace outrider
