#include "server/request/unread_replies.h"

#include <algorithm>

namespace outrider {

UnreadReplies::Share::Share(UnreadReplies& all, std::function<void(const Error&)> cut_off)
    : all_(all), cut_off_(std::move(cut_off)) {
  const std::lock_guard lock(all_.mutex_);
  all_.shares_.insert(this);
}

UnreadReplies::Share::~Share() {
  const std::lock_guard lock(all_.mutex_);
  if (counts_) leave();
}

void UnreadReplies::Share::add(size_t tokens) {
  const std::lock_guard lock(all_.mutex_);
  if (!counts_) return;
  tokens_ += tokens;
  all_.tokens_ += tokens;
  while (all_.tokens_ > all_.max_tokens_) {
    Share& largest = **std::ranges::max_element(all_.shares_, {}, &Share::tokens_);
    largest.leave();
    largest.cut_off_(Error(ErrorCode::kResourceExhausted,
                           concat("open requests and unread replies take the memory of more than ",
                                  all_.max_tokens_, " tokens, and this call the most")));
  }
}

void UnreadReplies::Share::remove(size_t tokens) {
  const std::lock_guard lock(all_.mutex_);
  if (!counts_) return;
  tokens_ -= tokens;
  all_.tokens_ -= tokens;
}

void UnreadReplies::Share::leave() {
  counts_ = false;
  all_.tokens_ -= tokens_;
  all_.shares_.erase(this);
}

}  // namespace outrider
