#pragma once

#include <span>

#include "core/buffer.h"
#include "engine/ops/batch.h"
#include "sampling/sampler.h"

namespace outrider {

// Fills in a Batch from the device.
struct BatchWriter {
  TokenId* token;
  int32_t* slot;
  int32_t* position;
  RowSpan* spans;

  // Gives span `index` the rows in `room`: the chunk's first, and padding after them. Every row is
  // written, so nothing is left over from an earlier step.
  OUTRIDER_PORTABLE void place(int index, Range room, const Chunk& chunk,
                               const TokenTable& table) const {
    spans[index] = {room.begin, chunk.positions.size()};
    for (int i = 0; i < room.size(); ++i) {
      if (i >= chunk.positions.size()) {
        pad(room.begin + i);
        continue;
      }
      token[room.begin + i] = table.of(chunk.slot)[chunk.positions.begin + i];
      slot[room.begin + i] = chunk.slot;
      position[room.begin + i] = chunk.positions.begin + i;
    }
  }

  OUTRIDER_PORTABLE void pad(int row) const {
    token[row] = 0;
    slot[row] = kNoSlot;
    position[row] = 0;
  }
};

// A piece of a prompt, and its first row in the batch.
struct PlacedChunk {
  Chunk chunk;
  int32_t first_row = 0;
};

struct PlaceChunks {
  const PlacedChunk* chunks;
  int first_span;
  TokenTable table;
  BatchWriter batch;

  OUTRIDER_PORTABLE void operator()(int index) const {
    const auto [chunk, first_row] = chunks[index];
    batch.place(first_span + index, {first_row, first_row + chunk.positions.size()}, chunk, table);
  }
};

// The device arrays behind a Batch.
class BatchBuffers {
 public:
  BatchBuffers(Device& device, int max_rows);

  BatchWriter writer() const;
  // `spans` spans with room for `span_rows` rows each.
  Batch uniform(int spans, int span_rows) const;

  // Adds prompt chunks behind a batch of these buffers. Not capturable.
  Batch append(Batch batch, std::span<const Chunk> chunks, const TokenTable& table);

 private:
  Device& device_;
  Buffer<TokenId> token_;
  Buffer<int32_t> slot_;
  Buffer<int32_t> position_;
  Buffer<RowSpan> spans_;
  Buffer<PlacedChunk> pieces_;
};

}  // namespace outrider
