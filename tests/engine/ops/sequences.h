#pragma once

#include <vector>

#include "tests/engine/ops/rig.h"

namespace outrider {

// Consecutive rows of a batch: a span of one sequence, or padding.
struct Piece {
  int slot = kNoSlot;
  int first_position = 0;
  int rows = 0;
  int position_step = 1;  // 0 puts all the rows at one position
};

// Padding rows, and a padding span with them.
constexpr Piece padding(int rows) { return {.rows = rows}; }

// A batch whose arrays keep their addresses when it is loaded anew.
class TestBatch {
 public:
  TestBatch(Rig& rig, int max_rows);
  TestBatch(Rig& rig, const std::vector<Piece>& pieces);

  // A live row's token is token_at() its place. A padding row has a real token and a wild position.
  void load(const std::vector<Piece>& pieces);
  static TokenId token_at(int slot, int position) { return (slot * 31 + position * 7) % kTokens; }
  static constexpr int kTokens = 97;

  const Batch& view() const { return batch_; }
  int rows() const { return batch_.rows; }
  int slot(int row) const { return slots_[row]; }
  int position(int row) const { return positions_[row]; }
  bool live(int row) const { return slots_[row] != kNoSlot; }

 private:
  Rig& rig_;
  int max_rows_;
  Matrix arrays_;  // of 32-bit words: tokens, slots, positions, and two rows for the spans
  Batch batch_;
  std::vector<int32_t> slots_;
  std::vector<int32_t> positions_;
};

struct Heads {
  int kv = 1;
  int group = 1;  // query heads to a KV head
  int dim = 64;
  bool has_gates = false;
  int window = 0;
  bool has_sinks = false;
  bool is_fp8 = false;

  Heads in_fp8() const {
    Heads heads = *this;
    heads.is_fp8 = true;
    return heads;
  }
  int queries() const { return kv * group; }
  int query_cols() const { return queries() * dim; }
  int qkv_cols() const { return ((has_gates ? 2 : 1) * queries() + 2 * kv) * dim; }
  std::string name() const {
    return concat(queries(), "/", kv, " heads of ", dim, has_gates ? ", gated" : "", ", window ",
                  window, has_sinks ? ", sinks" : "", is_fp8 ? ", FP8" : "");
  }
};

// A blank KV pool in which each slot has shuffled pages for its length. Page 0 is spare, and the
// unused entries of the page table name it.
class TestPages {
 public:
  TestPages(Rig& rig, const Heads& heads, const std::vector<int>& lengths);

  // The pools as tables, with one head of one position to a row. Writing rounds them to FP8, if the
  // pools have that.
  int rows() const { return rows_; }
  Table keys() const { return read(layer_.keys); }
  Table values() const { return read(layer_.values); }
  void write(Table& keys, Table& values) const;
  int row_of(int slot, int position, int head) const;

  const KvLayer& layer() const { return layer_; }

 private:
  Table read(void* pool) const;
  void write(void* pool, Table& table) const;

  Rig& rig_;
  std::vector<int32_t> table_;
  int rows_;
  KvLayer layer_;
};

// For each slot, the position after the last that the pieces hold.
std::vector<int> lengths_of(const std::vector<Piece>& pieces);

// The rotation matrix of RopeArgs, with a theta of 10000.
Table rotation_table(int positions, int head_dim);

}  // namespace outrider
