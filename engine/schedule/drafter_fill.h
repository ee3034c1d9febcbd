#pragma once

#include <vector>

#include "engine/schedule/sequence.h"

namespace outrider {

// How much of each page holds the KV of a drafter with its own prefill, once the steps planned so
// far have run. The count goes with the page, since a sequence that did not draft may leave a page
// in the cache without that KV. The first sequence to need it then fills it in, for all that share
// it.
class DrafterFill {
 public:
  explicit DrafterFill(int pages) : rows_(pages) {}

  void clear(int32_t page) { rows_[page] = 0; }

  // Appends chunks for what is missing before position `end`, and takes their rows from `room`.
  // Returns whether there was room for all of it.
  bool plan(Sequence& sequence, int end, int& room, std::vector<Chunk>& chunks);

  // Notes that drafting has left nothing missing before `end`.
  void note_drafted(Sequence& sequence, int end);

 private:
  std::vector<int> rows_;  // from the start of each page
};

}  // namespace outrider
