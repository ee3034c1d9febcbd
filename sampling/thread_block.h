#pragma once

// A pass is written once, for a thread block that works on one row or tile. On the CPU a block has
// a single thread. All threads must make the same calls to sync(), cache(), reduce() and
// sum_before().

#include "sampling/controls.h"
#include "sampling/tokens.h"

namespace outrider {

// Block sizes on the GPU. They fix the order of floating-point sums, so no batch may change them.
inline constexpr int kRowBlockSize = 512;
inline constexpr int kTileBlockSize = 256;
inline constexpr int kChainBlockSize = 32;

inline constexpr int kQueueCapacity = 2048;
inline constexpr int kPoolCapacity = 512;
inline constexpr int kBinBits = 9;
inline constexpr int kBins = 1 << kBinBits;

// The memory that a block shares. It starts undefined.
struct Scratch {
  uint32_t queued;
  uint16_t queue[kQueueCapacity];  // groups to visit

  uint32_t pooled;
  Standing pool[kPoolCapacity];      // tokens set aside for a closer look
  Standing top[kMaxListedTopK + 1];  // one more shows whether the last is tied

  uint32_t bins_low[kBins];  // a histogram, in halves since only 32-bit shared atomics are fast
  uint32_t bins_high[kBins];
};

struct Sum {
  template <class T>
  OUTRIDER_PORTABLE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Largest {
  template <class T>
  OUTRIDER_PORTABLE T operator()(T a, T b) const {
    return larger(a, b);
  }
};

struct Smallest {
  template <class T>
  OUTRIDER_PORTABLE T operator()(T a, T b) const {
    return smaller(a, b);
  }
};

// A row's groups, cut into equal runs for several blocks.
struct Tiling {
  Range groups;
  int tiles = 1;

  OUTRIDER_PORTABLE int row_of(int index) const { return index / tiles; }
  OUTRIDER_PORTABLE Range groups_of(int index) const {
    const int size = ceil_div(groups.size(), tiles);
    const int begin = smaller(groups.begin + index % tiles * size, groups.end);
    return {begin, smaller(begin + size, groups.end)};
  }
};

// The parts of a pass before and after an all-gather. A lone rank runs both in one launch.
template <class Send, class Receive>
struct Exchange {
  static constexpr int kBlockSize = Send::kBlockSize;

  Send send;
  Receive receive;
  bool sends = true;
  bool receives = true;

  template <class Block>
  OUTRIDER_PORTABLE void operator()(Block& block, int index) const {
    if (sends) send(block, index);
    block.sync();
    if (receives) receive(block, index);
  }
};

}  // namespace outrider
