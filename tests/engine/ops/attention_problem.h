#pragma once

#include <vector>

#include "tests/engine/ops/sequences.h"

namespace outrider {

// Sequences with random keys and values up to their lengths, and NaN in the rest of the pool.
class AttentionProblem {
 public:
  AttentionProblem(Rig& rig, const Heads& heads, const std::vector<int>& lengths, int max_rows);

  // After changing these, call upload_pages().
  std::span<float> key(int slot, int position, int head);
  std::span<float> value(int slot, int position, int head);
  void upload_pages();

  // The rows of a span measure their windows from their own positions, or if they are `anchored`
  // from the first row's.
  void load(const std::vector<Piece>& pieces, bool anchored = false);
  int window_start(int row) const;
  const TestBatch& batch() const { return batch_; }

  // Runs the op on the loaded batch, and checks that it writes only the rows in spans.
  Table attend(const Table& queries);
  // Only runs it.
  void attend(const Table& queries, const Activations& out);

  // One head of one row, in float64. `share_error` allows for rounded probabilities.
  std::vector<Expected> reference(const Table& queries, int row, int head, double share_error);

 private:
  Rig& rig_;
  Heads heads_;
  TestPages pages_;
  TestBatch batch_;
  Table keys_;
  Table values_;
  Matrix queries_;
  Matrix gates_;  // the queries again, behind other columns
  Matrix out_;
  Table sinks_;
  Matrix device_sinks_;
  std::vector<int32_t> window_positions_;
  int32_t* device_window_positions_;
};

}  // namespace outrider
