#pragma once

// The recurrent state of Gated DeltaNet layers, and how a pass advances it.
//
// A state holds each value head's matrix S as it was at a page boundary, and a ring with the
// projected rows since then. A pass starts from that boundary and runs the ring's rows again. Only
// pages whose tokens are all committed are folded into S. So a rejected draft needs no undoing: its
// row in the ring is overwritten, as its keys and values are in a KV page.

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"
#include "core/portable.h"
#include "engine/ops/kv_layout.h"

namespace outrider {

// An index into the pool of states, which running sequences and the prefix cache's snapshots share.
using StateId = int32_t;
inline constexpr StateId kNoState = -1;

inline constexpr int kConvTaps = 4;
inline constexpr int kConvHistory = kConvTaps - 1;

// Asks a prefill chunk for a snapshot of its sequence's state before `position`. That is a multiple
// of kPageTokens, after the chunk's first position and at most its end.
struct StateSave {
  int32_t slot = kNoSlot;
  int32_t position = 0;
  StateId snapshot = kNoState;
};
inline constexpr int kMaxSavesPerChunk = 2;

// One rank's heads of a layer. Value head h uses key head h / (value_heads / key_heads).
struct DeltaHeads {
  int key_heads = 0;
  int value_heads = 0;
  int key_dim = 0;
  int value_dim = 0;

  OUTRIDER_PORTABLE int group() const { return value_heads / key_heads; }
  OUTRIDER_PORTABLE int key_cols() const { return key_heads * key_dim; }
  OUTRIDER_PORTABLE int value_cols() const { return value_heads * value_dim; }
  // Queries, keys and values.
  OUTRIDER_PORTABLE int conv_cols() const { return 2 * key_cols() + value_cols(); }
  // Each value head's b, then each one's a, and padding.
  OUTRIDER_PORTABLE int gate_cols() const { return round_up(2 * value_heads, 8); }
  OUTRIDER_PORTABLE int ring_cols() const { return conv_cols() + gate_cols(); }
};

// A decoding pass writes up to `decode_rows` rows while others still read the convolution's
// history, an unfinished page and the rows of the pass before.
constexpr int ring_rows_for(int decode_rows) {
  return kConvHistory + kPageTokens - 2 + 2 * decode_rows;
}

// One layer's part of every state.
struct StateLayer {
  DeltaHeads heads;
  DType dtype = DType::kFloat32;  // of the ring
  int ring_rows = 0;
  std::byte* data = nullptr;
  size_t stride_bytes = 0;  // from one state to the next

  OUTRIDER_PORTABLE size_t matrix_floats() const {
    return static_cast<size_t>(heads.key_dim) * heads.value_dim;
  }
  OUTRIDER_PORTABLE size_t ring_offset() const {
    return sizeof(float) * heads.value_heads * matrix_floats();
  }
  OUTRIDER_PORTABLE size_t ring_row_bytes() const { return size_of(dtype) * heads.ring_cols(); }
  size_t bytes() const { return ring_offset() + ring_rows * ring_row_bytes(); }

  // The order of its elements is the back end's own.
  OUTRIDER_PORTABLE float* matrix(StateId state, int value_head) const {
    return reinterpret_cast<float*>(data + state * stride_bytes) + value_head * matrix_floats();
  }
  // The convolution's inputs, and then the gates.
  OUTRIDER_PORTABLE void* ring_row(StateId state, int position) const {
    return data + state * stride_bytes + ring_offset() + position % ring_rows * ring_row_bytes();
  }
};

// All the rows that one sequence has in the prefill part of a batch, or in the decoding part.
struct alignas(16) StateRun {
  StateId state = kNoState;
  int32_t first_row = 0;
  int32_t position = 0;      // of the first row
  int32_t rows = 0;          // 0 for padding
  int32_t folded = 0;        // where the stored S stands; at 0 it counts as zeros
  int32_t fold_to = 0;       // where it stands afterwards
  int32_t pages_before = 0;  // that the earlier prefill runs go through
  StateSave saves[kMaxSavesPerChunk];

  OUTRIDER_PORTABLE int end() const { return position + rows; }
  OUTRIDER_PORTABLE int pages() const { return ceil_div(end() - folded, kPageTokens); }
};

// The runs of a pass. Pointers are to device memory. A sequence may have one of each kind, and then
// its decoding run follows on its prefill run.
struct StateRuns {
  int prefill_count = 0;
  const StateRun* prefills = nullptr;
  int prefill_pages = 0;  // the sum of their pages()
  int most_pages = 0;     // and the greatest
  int decode_count = 0;
  const StateRun* decodes = nullptr;
};

}  // namespace outrider
