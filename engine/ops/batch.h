#pragma once

#include <cstdint>

#include "core/portable.h"

namespace outrider {

// Rows of one sequence that lie together in a batch and have consecutive positions.
struct RowSpan {
  int32_t first_row = 0;
  int32_t rows = 0;  // 0 for padding
};

// Consecutive positions of one sequence, as the host names them.
struct Chunk {
  int32_t slot = kNoSlot;
  Range positions;
};

// The ragged input of a forward pass. Prefill, decoding, drafting and verification differ only in
// their rows per span. Pointers are to device memory; the counts are padded, and fixed in a graph.
struct Batch {
  int rows = 0;
  const TokenId* token = nullptr;     // [rows]
  const int32_t* slot = nullptr;      // [rows] kNoSlot for a padding row, which is in no span
  const int32_t* position = nullptr;  // [rows]
  int span_count = 0;
  const RowSpan* spans = nullptr;  // [span_count] a sequence may have several
  int max_span_rows = 0;
  // These arrays and the page table were written before an Ops::embed that has since been enqueued.
  // A GPU kernel may then read them while the kernel before it still runs.
  bool settled = false;
  // For attention blocks, optionally: the last position that each row sees, in place of its own,
  // unless the layer is causal; and the position from which it measures a sliding window.
  const int32_t* horizon = nullptr;
  const int32_t* window_position = nullptr;
  // Where prompt chunks follow the spans that decode: how many those are, and their most rows.
  int decode_spans = 0;
  int max_decode_rows = 0;
};

}  // namespace outrider
