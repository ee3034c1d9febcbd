#pragma once

#include <array>
#include <functional>
#include <list>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/ops/kv_layout.h"
#include "engine/schedule/pool.h"

namespace outrider {

// Stands for the tokens up to the end of a page, and is never reused for others.
using PrefixId = uint64_t;
inline constexpr PrefixId kEmptyPrefix = 0;

// Allocates the KV pages (vLLM's blocks), and is the prefix cache. A page that its holder has
// published can be found by its tokens and shared. When its last holder lets go it becomes idle,
// and keeps its contents until no other page is left to take.
class KvPages {
 public:
  // A page's contents depend on every token up to its last, and on `tokens_ahead` more.
  // `on_forgotten` is told when the last page that ends a prefix is evicted.
  KvPages(int capacity, int tokens_ahead, std::function<void(PrefixId)> on_forgotten = nullptr);

  int available() const { return blank_.available() + static_cast<int>(idle_.size()); }
  int in_use() const { return static_cast<int>(pages_.size()) - available(); }
  int holders(int32_t page) const { return pages_[page].holders; }
  bool is_held(int32_t page) const { return holders(page) > 0; }
  // These two are for published pages.
  PrefixId prefix(int32_t page) const { return pages_[page].prefix; }
  bool is_continued(int32_t page) const;

  // A page to write to. If need be, it evicts the one that has been idle the longest.
  int32_t take();
  // The published pages for the longest start of `tokens`, `max_pages` at most. Only those that
  // were published with the same salt count.
  std::vector<int32_t> find(std::span<const TokenId> tokens, int max_pages,
                            std::string_view salt = {}) const;
  void share(int32_t page);
  // Publishes the last of a sequence's leading pages; the others are published already.
  void publish(std::span<const int32_t> leading_pages, std::span<const TokenId> tokens,
               std::string_view salt = {});
  // Takes all of a sequence's pages, in their order.
  void release(std::span<const int32_t> pages);

 private:
  static constexpr int kMaxTokensAhead = 1;

  struct Key {
    PrefixId before = kEmptyPrefix;
    std::array<TokenId, kPageTokens + kMaxTokensAhead> tokens = {};
    std::string salt;  // of a first page; `before` stands for it in the others

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the implied "< 0" for a pointer
    auto operator<=>(const Key&) const = default;
  };

  // Ordered, so that no choice of prompts can make it slow. Sequences that compute the same page
  // side by side publish twins, which have one key and one PrefixId. An idle page has no twin.
  using Index = std::multimap<Key, int32_t>;

  struct Page {
    int holders = 0;
    PrefixId prefix = kEmptyPrefix;    // until it is published
    Index::iterator entry;             // once it is
    std::list<int32_t>::iterator age;  // while it is idle
  };

  Key key_of(PrefixId before, std::span<const TokenId> tokens, size_t page_index,
             std::string_view salt) const;
  bool has_twin(const Page& page) const;
  void evict(int32_t page);
  void make_blank(int32_t page);

  int tokens_ahead_;
  std::function<void(PrefixId)> on_forgotten_;
  std::vector<Page> pages_;
  Pool blank_;
  Index index_;
  std::list<int32_t> idle_;  // the longest idle first, and each after the pages that continue it
  PrefixId last_prefix_ = kEmptyPrefix;
};

}  // namespace outrider
