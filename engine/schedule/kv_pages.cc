#include "engine/schedule/kv_pages.h"

#include <algorithm>

namespace outrider {

KvPages::KvPages(int capacity, int tokens_ahead, std::function<void(PrefixId)> on_forgotten)
    : tokens_ahead_(tokens_ahead),
      on_forgotten_(std::move(on_forgotten)),
      pages_(capacity),
      blank_(capacity) {
  ensure(tokens_ahead <= kMaxTokensAhead, "a page's key has no room for so many tokens");
}

bool KvPages::is_continued(int32_t page) const {
  const auto next = index_.lower_bound(Key{prefix(page)});
  return next != index_.end() && next->first.before == prefix(page);
}

int32_t KvPages::take() {
  if (blank_.available() == 0 && !idle_.empty()) evict(idle_.front());
  const int32_t page = blank_.take();
  pages_[page].holders = 1;
  return page;
}

std::vector<int32_t> KvPages::find(std::span<const TokenId> tokens, int max_pages,
                                   std::string_view salt) const {
  std::vector<int32_t> found;
  for (PrefixId before = kEmptyPrefix; std::ssize(found) < max_pages;) {
    const auto entry = index_.find(key_of(before, tokens, found.size(), salt));
    if (entry == index_.end()) break;
    before = pages_[found.emplace_back(entry->second)].prefix;
  }
  return found;
}

void KvPages::share(int32_t page) {
  if (pages_[page].holders++ == 0) idle_.erase(pages_[page].age);
}

void KvPages::publish(std::span<const int32_t> leading_pages, std::span<const TokenId> tokens,
                      std::string_view salt) {
  const size_t last = leading_pages.size() - 1;
  const PrefixId before = last == 0 ? kEmptyPrefix : pages_[leading_pages[last - 1]].prefix;
  const Key key = key_of(before, tokens, last, salt);
  const auto next = index_.lower_bound(key);
  const bool is_twin = next != index_.end() && next->first == key;

  Page& page = pages_[leading_pages[last]];
  page.prefix = is_twin ? pages_[next->second].prefix : ++last_prefix_;
  page.entry = index_.emplace_hint(next, key, leading_pages[last]);
  if (is_twin && !is_held(next->second)) evict(next->second);
}

// From the end, so that a page is evicted only after all that continue it.
void KvPages::release(std::span<const int32_t> pages) {
  for (auto number = pages.rbegin(); number != pages.rend(); ++number) {
    Page& page = pages_[*number];
    if (--page.holders > 0) continue;
    if (page.prefix == kEmptyPrefix || has_twin(page)) {
      make_blank(*number);
    } else {
      page.age = idle_.insert(idle_.end(), *number);
    }
  }
}

KvPages::Key KvPages::key_of(PrefixId before, std::span<const TokenId> tokens, size_t page_index,
                             std::string_view salt) const {
  const size_t first = page_index * kPageTokens;
  const size_t count = kPageTokens + tokens_ahead_;
  ensure(first + count <= tokens.size(), "a page's key needs tokens that are not known yet");
  Key key{before};
  std::ranges::copy(tokens.subspan(first, count), key.tokens.begin());
  if (page_index == 0) key.salt = salt;
  return key;
}

bool KvPages::has_twin(const Page& page) const {
  const auto next = std::next(page.entry);
  return (next != index_.end() && next->first == page.entry->first) ||
         (page.entry != index_.begin() && std::prev(page.entry)->first == page.entry->first);
}

void KvPages::evict(int32_t page) {
  idle_.erase(pages_[page].age);
  make_blank(page);
}

void KvPages::make_blank(int32_t page) {
  if (prefix(page) != kEmptyPrefix) {
    if (on_forgotten_ && !has_twin(pages_[page])) on_forgotten_(prefix(page));
    index_.erase(pages_[page].entry);
  }
  pages_[page] = {};
  blank_.give_back(page);
}

}  // namespace outrider
