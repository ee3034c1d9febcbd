#pragma once

namespace outrider {

// The number of sequences that a graph with `sequences` real ones is padded to.
int sequence_bucket(int sequences, int max_sequences);

// The next larger of 1, 2, 3, 4, 6, 8, 12, ...: the row counts that a step can be cut to.
int next_row_count(int rows);

}  // namespace outrider
