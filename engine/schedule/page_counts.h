#pragma once

namespace outrider {

// A number of pages in each pool. Without sliding layers the second is always 0.
struct PageCounts {
  int kv = 0;
  int sliding = 0;

  bool exceeds(const PageCounts& room) const { return kv > room.kv || sliding > room.sliding; }

  PageCounts operator+(const PageCounts& other) const {
    return {kv + other.kv, sliding + other.sliding};
  }
  PageCounts operator-(const PageCounts& other) const {
    return {kv - other.kv, sliding - other.sliding};
  }
};

}  // namespace outrider
