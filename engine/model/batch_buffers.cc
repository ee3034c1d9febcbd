#include "engine/model/batch_buffers.h"

#include <algorithm>

#include "core/for_each.h"

namespace outrider {
namespace {

// Attention's grid is spans times the longest span. Cutting prompts short keeps it dense.
constexpr int kMaxPieceRows = 64;

}  // namespace

BatchBuffers::BatchBuffers(Device& device, int max_rows)
    : device_(device),
      token_(device, max_rows),
      slot_(device, max_rows),
      position_(device, max_rows),
      spans_(device, max_rows),
      pieces_(device, max_rows) {}

BatchWriter BatchBuffers::writer() const {
  return {token_.data(), slot_.data(), position_.data(), spans_.data()};
}

Batch BatchBuffers::uniform(int spans, int span_rows) const {
  return {.rows = spans * span_rows,
          .token = token_.data(),
          .slot = slot_.data(),
          .position = position_.data(),
          .span_count = spans,
          .spans = spans_.data(),
          .max_span_rows = span_rows};
}

Batch BatchBuffers::append(Batch batch, std::span<const Chunk> chunks, const TokenTable& table) {
  if (chunks.empty()) return batch;
  batch.decode_spans = batch.span_count;
  batch.max_decode_rows = batch.max_span_rows;
  std::vector<PlacedChunk> pieces;
  for (const auto& [slot, positions] : chunks) {
    for (int begin = positions.begin; begin < positions.end; begin += kMaxPieceRows) {
      const Range piece{begin, std::min(begin + kMaxPieceRows, positions.end)};
      pieces.push_back({{slot, piece}, batch.rows});
      batch.rows += piece.size();
      batch.max_span_rows = std::max(batch.max_span_rows, piece.size());
    }
  }
  ensure(static_cast<size_t>(batch.rows) <= token_.size(), "too many rows for one batch");
  // Attention starts on the spans in order, and ends soonest if the longest go first.
  std::ranges::stable_sort(pieces, std::greater(),
                           [](const PlacedChunk& piece) { return piece.chunk.positions.end; });
  pieces_.upload(pieces);
  const int count = static_cast<int>(pieces.size());
  for_each(device_, count, PlaceChunks{pieces_.data(), batch.span_count, table, writer()});
  batch.span_count += count;
  return batch;
}

}  // namespace outrider
