#pragma once

#include <functional>
#include <mutex>
#include <unordered_set>

#include "core/error.h"

namespace outrider {

// Tokens and their alternatives, at some 50 bytes each. docs/limits.md lists this for users.
inline constexpr size_t kMaxUnreadTokens = size_t{1} << 22;

// Converts other memory that a call holds into the same unit.
constexpr size_t bytes_as_tokens(size_t bytes) { return bytes / 50; }

// Bounds what the calls of both ports together hold: replies that have not been read, and the parts
// of a request that stay until its end. Past the limit,
// the call that holds the most is cut off. Any thread may call it.
class UnreadReplies {
 public:
  // One call's part.
  class Share {
   public:
    // `cut_off` is called at most once, on any call's thread. It must not use a Share.
    Share(UnreadReplies& all, std::function<void(const Error&)> cut_off);
    Share(const Share&) = delete;
    ~Share();

    void add(size_t tokens);
    void remove(size_t tokens);

   private:
    void leave();

    UnreadReplies& all_;
    std::function<void(const Error&)> cut_off_;
    size_t tokens_ = 0;
    bool counts_ = true;  // until it is cut off
  };

  explicit UnreadReplies(size_t max_tokens = kMaxUnreadTokens) : max_tokens_(max_tokens) {}

 private:
  const size_t max_tokens_;
  std::mutex mutex_;  // guards the shares' fields too
  std::unordered_set<Share*> shares_;
  size_t tokens_ = 0;
};

}  // namespace outrider
