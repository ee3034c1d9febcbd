#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <queue>
#include <utility>
#include <vector>

namespace outrider {

// The pairs of a word that may merge: the lowest rank first, and the leftmost among equals.
// One heap would do, but a SentencePiece-style word is the whole text, and a heap of that size
// misses the cache at every level. So a long word's pairs wait in a list for each rank, and the
// heap takes only those that turn up once their rank's turn has come.
class MergeQueue {
 public:
  using Candidate = std::pair<int32_t, int32_t>;  // rank, position of the left token

  explicit MergeQueue(size_t word_tokens)
      : open_rank_(word_tokens < kLongWordTokens ? std::numeric_limits<int32_t>::max() : -1) {}

  bool empty() const { return heap_.empty() && open_.empty() && waiting_.empty(); }

  void push(int32_t rank, int32_t position) {
    if (rank > open_rank_) return waiting_[rank].push_back(position);
    heap_.emplace(rank, position);
  }

  Candidate pop() {
    if (heap_.empty() && open_.empty()) open_next_rank();
    if (!open_.empty() && (heap_.empty() || Candidate(open_rank_, open_.back()) < heap_.top())) {
      const int32_t position = open_.back();
      open_.pop_back();
      return {open_rank_, position};
    }
    const Candidate first = heap_.top();
    heap_.pop();
    return first;
  }

 private:
  static constexpr size_t kLongWordTokens = 256;

  void open_next_rank() {
    auto next = waiting_.extract(waiting_.begin());
    open_rank_ = next.key();
    open_ = std::move(next.mapped());
    std::stable_sort(open_.rbegin(), open_.rend());  // a merge sort, since it holds sorted runs
  }

  int32_t open_rank_;
  std::vector<int32_t> open_;                        // that rank's positions, the leftmost last
  std::map<int32_t, std::vector<int32_t>> waiting_;  // the positions of each later rank
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> heap_;
};

}  // namespace outrider
