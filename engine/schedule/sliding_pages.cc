#include "engine/schedule/sliding_pages.h"

#include <algorithm>
#include <utility>

namespace outrider {

int32_t SlidingPages::take() {
  if (blank_.available() == 0 && !idle_.empty()) {
    evicted_credit_ = std::max(evicted_credit_, std::get<int64_t>(idle_.begin()->first));
    evict(idle_.begin()->second);
  }
  const int32_t page = blank_.take();
  pages_[page].holders = 1;
  return page;
}

std::optional<int32_t> SlidingPages::find(PrefixId prefix) const {
  const auto entry = index_.find(prefix);
  return entry == index_.end() ? std::nullopt : std::optional(entry->second);
}

void SlidingPages::share(int32_t page) {
  if (pages_[page].holders++ == 0) idle_.erase(pages_[page].value);
}

void SlidingPages::publish(int32_t page, PrefixId prefix) {
  pages_[page].prefix = prefix;
  list(page);
}

void SlidingPages::release(int32_t page) {
  Page& released = pages_[page];
  const bool is_cached = released.prefix != kEmptyPrefix && list(page) == page;
  if (--released.holders > 0) return;
  if (!is_cached) return make_blank(page);
  const ResumePoint point = std::min(released.worth.point, ResumePoint::kEnd);
  const int64_t credit =
      point == ResumePoint::kEnd ? evicted_credit_ + released.worth.rows_saved : 0;
  released.value = {point, credit, ++releases_};
  idle_.emplace(released.value, page);
}

void SlidingPages::forget(PrefixId prefix) {
  if (const auto page = find(prefix)) evict(*page);
}

void SlidingPages::keep(int32_t page, ResumePoint point, int rows_saved) {
  Worth& worth = pages_[list(page)].worth;
  worth.point = std::max(worth.point, point);
  worth.rows_saved = std::max(worth.rows_saved, rows_saved);
}

void SlidingPages::supersede(int32_t page) {
  Page& old = pages_[page];
  old.worth.rows_saved = kPageTokens;
  if (old.holders > 0) return;
  idle_.erase(old.value);
  auto& credit = std::get<int64_t>(old.value);
  credit = std::min(credit, evicted_credit_ + kPageTokens);
  idle_.emplace(old.value, page);
}

// Returns the page that the index names for a held page's prefix. Sequences that compute the same
// positions have twins, and the index then names one that is held.
int32_t SlidingPages::list(int32_t page) {
  int32_t& listed = index_.try_emplace(pages_[page].prefix, page).first->second;
  if (pages_[listed].holders == 0) {
    pages_[page].worth = pages_[listed].worth;
    idle_.erase(pages_[listed].value);
    make_blank(std::exchange(listed, page));
  }
  return listed;
}

void SlidingPages::evict(int32_t page) {
  ensure(pages_[page].holders == 0, "a sliding page was evicted while it was held");
  idle_.erase(pages_[page].value);
  index_.erase(pages_[page].prefix);
  make_blank(page);
}

void SlidingPages::make_blank(int32_t page) {
  pages_[page] = {};
  blank_.give_back(page);
}

}  // namespace outrider
