#include "engine/schedule/drafter_fill.h"

#include <algorithm>

#include "engine/ops/kv_layout.h"

namespace outrider {
namespace {

void append_or_extend(std::vector<Chunk>& chunks, const Chunk& chunk) {
  if (!chunks.empty() && chunks.back().slot == chunk.slot &&
      chunks.back().positions.end == chunk.positions.begin) {
    chunks.back().positions.end = chunk.positions.end;
  } else {
    chunks.push_back(chunk);
  }
}

}  // namespace

bool DrafterFill::plan(Sequence& sequence, int end, int& room, std::vector<Chunk>& chunks) {
  for (int index = sequence.drafter_filled_pages; index * kPageTokens < end; ++index) {
    int& filled = rows_[sequence.pages[index]];
    const Range missing{index * kPageTokens + filled, std::min(end, (index + 1) * kPageTokens)};
    if (const int rows = std::min(missing.size(), room); rows > 0) {
      append_or_extend(chunks, {sequence.slot, {missing.begin, missing.begin + rows}});
      filled += rows;
      room -= rows;
    }
    if (filled < kPageTokens) return index * kPageTokens + filled >= end;
    ++sequence.drafter_filled_pages;
  }
  return true;
}

void DrafterFill::note_drafted(Sequence& sequence, int end) {
  for (int index = sequence.drafter_filled_pages; index * kPageTokens < end; ++index) {
    int& filled = rows_[sequence.pages[index]];
    filled = std::clamp(end - index * kPageTokens, filled, kPageTokens);
    if (filled == kPageTokens) ++sequence.drafter_filled_pages;
  }
}

}  // namespace outrider
