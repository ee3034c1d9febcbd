#pragma once

#include <cstddef>

#include "core/error.h"

// What one template may cost. docs/limits.md lists these for users.

namespace outrider::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr size_t kMaxNameBytes = 256;
inline constexpr int kMaxSyntaxDepth = 256;

inline constexpr size_t kMaxSteps = 5'000'000;
inline constexpr size_t kMaxHandledBytes = size_t{256} << 20;
inline constexpr size_t kMaxOutputBytes = size_t{16} << 20;
inline constexpr size_t kMaxRangeItems = 100'000;  // as in Jinja's sandbox
inline constexpr int kMaxValueDepth = 64;
inline constexpr int kMaxRenderDepth = 1024;

// About what the heap gives up for a string, container or function, apart from its content.
inline constexpr size_t kObjectBytes = 128;
// What it costs to compare a name with another, apart from its bytes.
inline constexpr size_t kLookupBytes = 16;

// The work left to one rendering. Whatever loops, scans or allocates pays first, and nothing is
// refunded, so the budget bounds both time and memory.
class Budget {
 public:
  void spend_step() {
    require(++steps_ <= kMaxSteps, "rendering takes more than ", kMaxSteps, " steps");
  }

  void spend_bytes(size_t count, size_t bytes_each = 1) {
    require(count <= kMaxHandledBytes && (bytes_ += count * bytes_each) <= kMaxHandledBytes,
            "rendering handles more than ", kMaxHandledBytes, " bytes");
  }

 private:
  size_t steps_ = 0;
  size_t bytes_ = 0;
};

// Counts one level of recursion for as long as it lives.
class Descent {
 public:
  Descent(int& depth, int limit) : depth_(depth) {
    require(depth_ < limit, "nesting or recursion goes deeper than ", limit, " levels");
    ++depth_;
  }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { --depth_; }

 private:
  int& depth_;
};

}  // namespace outrider::jinja
