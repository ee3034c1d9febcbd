#include "tests/engine/ops/sequences.h"

#include <algorithm>
#include <numeric>

#include "core/fp8.h"
#include "sampling/params.h"

namespace outrider {
namespace {

constexpr int kWildPosition = 1 << 28;

int rows_of(const std::vector<Piece>& pieces) {
  int rows = 0;
  for (const Piece& piece : pieces) rows += piece.rows;
  return rows;
}

template <class T>
const T* put_array(Device& device, void* destination, const std::vector<T>& values) {
  device.upload(destination, values.data(), values.size() * sizeof(T));
  return static_cast<const T*>(destination);
}

}  // namespace

TestBatch::TestBatch(Rig& rig, int max_rows)
    : rig_(rig),
      max_rows_(max_rows),
      arrays_(rig.blank(5, round_up(max_rows, 64), DType::kFloat32)) {}

TestBatch::TestBatch(Rig& rig, const std::vector<Piece>& pieces) : TestBatch(rig, rows_of(pieces)) {
  load(pieces);
}

void TestBatch::load(const std::vector<Piece>& pieces) {
  ensure(rows_of(pieces) <= max_rows_ && std::ssize(pieces) <= arrays_.cols, "too many pieces");
  std::vector<TokenId> tokens;
  std::vector<RowSpan> spans;
  slots_.clear();
  positions_.clear();
  batch_ = {.max_span_rows = 1};
  for (const Piece& piece : pieces) {
    if (piece.rows > kMaxDrafts + 1 && batch_.max_decode_rows == 0) {  // the first prompt chunk
      batch_.decode_spans = static_cast<int>(spans.size());
      batch_.max_decode_rows = batch_.max_span_rows;
    }
    const bool is_span = piece.slot != kNoSlot;
    spans.push_back(is_span ? RowSpan{batch_.rows, piece.rows} : RowSpan{});
    for (int i = 0; i < piece.rows; ++i) {
      slots_.push_back(piece.slot);
      positions_.push_back(is_span ? piece.first_position + i * piece.position_step
                                   : kWildPosition);
      tokens.push_back(is_span ? token_at(piece.slot, positions_.back()) : kTokens / 2);
    }
    batch_.rows += piece.rows;
    batch_.max_span_rows = std::max(batch_.max_span_rows, spans.back().rows);
  }
  rig_.clear(arrays_);
  batch_.token = put_array(rig_.device(), arrays_.row(0), tokens);
  batch_.slot = put_array(rig_.device(), arrays_.row(1), slots_);
  batch_.position = put_array(rig_.device(), arrays_.row(2), positions_);
  batch_.spans = put_array(rig_.device(), arrays_.row(3), spans);
  batch_.span_count = static_cast<int>(spans.size());
}

TestPages::TestPages(Rig& rig, const Heads& heads, const std::vector<int>& lengths) : rig_(rig) {
  const int stride = ceil_div(*std::max_element(lengths.begin(), lengths.end()), kPageTokens);
  int used = 0;
  for (const int length : lengths) used += ceil_div(length, kPageTokens);
  std::vector<int32_t> free_pages(used);
  std::iota(free_pages.begin(), free_pages.end(), 1);

  table_.resize(lengths.size() * stride);
  for (size_t slot = 0; slot < lengths.size(); ++slot) {
    for (int index = 0; index * kPageTokens < lengths[slot]; ++index) {
      std::swap(free_pages[rig.random_below(static_cast<int>(free_pages.size()))],
                free_pages.back());
      table_[slot * stride + index] = free_pages.back();
      free_pages.pop_back();
    }
  }
  rows_ = (used + 1) * heads.kv * kPageTokens;
  const size_t bytes = (heads.is_fp8 ? 1 : size_of(rig.dtype())) * rows_ * heads.dim;
  layer_ = {.keys = rig.allocate(bytes),
            .values = rig.allocate(bytes),
            .dtype = rig.dtype(),
            .heads = heads.kv,
            .head_dim = heads.dim,
            .table = {rig.upload(table_), stride},
            .is_fp8 = heads.is_fp8};
}

Table TestPages::read(void* pool) const {
  if (!layer_.is_fp8) return rig_.read({pool, layer_.dtype, rows_, layer_.head_dim});
  Table table(rows_, layer_.head_dim);
  std::vector<uint8_t> codes(table.values.size());
  rig_.device().download(codes.data(), pool, codes.size());
  std::ranges::transform(codes, table.values.begin(), widen_fp8);
  return table;
}

void TestPages::write(void* pool, Table& table) const {
  if (!layer_.is_fp8) return rig_.write({pool, layer_.dtype, rows_, layer_.head_dim}, table);
  std::vector<uint8_t> codes(table.values.size());
  std::ranges::transform(table.values, codes.begin(), narrow_to_fp8);
  std::ranges::transform(codes, table.values.begin(), widen_fp8);
  rig_.device().upload(pool, codes.data(), codes.size());
}

void TestPages::write(Table& keys, Table& values) const {
  write(layer_.keys, keys);
  write(layer_.values, values);
}

int TestPages::row_of(int slot, int position, int head) const {
  const int page = table_[slot * layer_.table.stride + position / kPageTokens];
  return (page * layer_.heads + head) * kPageTokens + position % kPageTokens;
}

std::vector<int> lengths_of(const std::vector<Piece>& pieces) {
  std::vector<int> lengths;
  for (const Piece& piece : pieces) {
    if (piece.slot == kNoSlot) continue;
    lengths.resize(std::max<size_t>(lengths.size(), piece.slot + 1));
    const int last_position = piece.first_position + (piece.rows - 1) * piece.position_step;
    lengths[piece.slot] = std::max(lengths[piece.slot], last_position + 1);
  }
  return lengths;
}

Table rotation_table(int positions, int head_dim) {
  Table table(positions, head_dim);
  for (int j = 0; j < head_dim / 2; ++j) {
    const double frequency = std::pow(10000.0, -2.0 * j / head_dim);
    for (int position = 0; position < positions; ++position) {
      table[position][j] = static_cast<float>(std::cos(position * frequency));
      table[position][head_dim / 2 + j] = static_cast<float>(std::sin(position * frequency));
    }
  }
  return table;
}

}  // namespace outrider
