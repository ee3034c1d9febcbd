#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>

#include "engine/schedule/kv_pages.h"

namespace outrider {

// Why a sliding page is worth keeping: it lies in the window before such a point of a text.
enum class ResumePoint : uint8_t {
  kNone,
  kCheckpoint,  // at a fixed interval in a long prompt
  kEnd,         // of a prompt or a reply, where a chat's next turn goes on
  kBranch,      // where prompts part
};

// Lends out the pages of the sliding layers. A sequence holds only those of its window. A published
// page is found by the PrefixId of the KV page at the same positions, and stays cached after its
// last holder has moved on, until that KV page is evicted or no other sliding page is left to take.
//
// Pages before no resume point are evicted first, and then those before checkpoints, each the
// oldest first. So a long prompt recycles its own pages. The others go by GreedyDual, an LRU that
// weighs cost: on release, a page's credit is its share of the prefill rows that its resume point
// saves, plus the credit of the page evicted last. So short prompts do not push out a long chat's
// window.
class SlidingPages {
 public:
  explicit SlidingPages(int capacity) : pages_(capacity), blank_(capacity) {}

  int available() const { return blank_.available() + static_cast<int>(idle_.size()); }
  int in_use() const { return static_cast<int>(pages_.size()) - available(); }
  int holders(int32_t page) const { return pages_[page].holders; }

  // A page to write to.
  int32_t take();
  std::optional<int32_t> find(PrefixId prefix) const;
  void share(int32_t page);
  void publish(int32_t page, PrefixId prefix);
  void release(int32_t page);
  // The prefix has lost its last KV page.
  void forget(PrefixId prefix);

  // These two are for published pages that the caller holds. keep() never lowers a page's resume
  // point or rows_saved.
  void keep(int32_t page, ResumePoint point, int rows_saved);
  // Counts a sequence that starts right after the page, and returns how many have.
  int count_start(int32_t page) { return ++pages_[list(page)].worth.starts; }

  ResumePoint point(int32_t page) const { return pages_[page].worth.point; }
  // A later resume point in the same text now saves the rows that this page did.
  void supersede(int32_t page);

 private:
  // Its class, its credit, and when it was released. The least is evicted first.
  using Value = std::tuple<ResumePoint, int64_t, uint64_t>;

  struct Worth {
    ResumePoint point = ResumePoint::kNone;
    int rows_saved = kPageTokens;
    int starts = 0;
  };

  struct Page {
    int holders = 0;
    PrefixId prefix = kEmptyPrefix;  // until it is published
    Worth worth;                     // if the index names it
    Value value;                     // while it is idle
  };

  int32_t list(int32_t page);
  void evict(int32_t page);
  void make_blank(int32_t page);

  std::vector<Page> pages_;
  Pool blank_;
  std::unordered_map<PrefixId, int32_t> index_;
  std::map<Value, int32_t> idle_;
  int64_t evicted_credit_ = 0;
  uint64_t releases_ = 0;
};

}  // namespace outrider
