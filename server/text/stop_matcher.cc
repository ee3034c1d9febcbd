#include "server/text/stop_matcher.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "server/text/utf8.h"

namespace outrider {

StopMatcher::Search::Search(std::string text) : stop(std::move(text)), fallback(stop.size() + 1) {
  for (size_t length = 2; length <= stop.size(); ++length) {
    advance(stop[length - 1]);
    fallback[length] = matched;
  }
  matched = 0;
}

void StopMatcher::Search::advance(char byte) {
  while (matched > 0 && stop[matched] != byte) matched = fallback[matched];
  if (stop[matched] == byte) ++matched;
}

StopMatcher::StopMatcher(std::vector<std::string> stops) {
  for (std::string& stop : stops) {
    require(!stop.empty(), "a stop string is empty");
    require_utf8(stop, "a stop string");
    searches_.emplace_back(std::move(stop));
  }
}

// A stop string starts with a character's first byte, so every cut falls between characters.
std::string StopMatcher::push(std::string_view text, bool may_stop) {
  if (stopped()) return "";
  for (const char byte : text) {
    buffer_ += byte;
    size_t completed = 0;
    for (Search& search : searches_) {
      search.advance(byte);
      if (search.matched < search.stop.size()) continue;
      if (may_stop) completed = std::max(completed, search.matched);
      search.matched = search.fallback[search.matched];
    }
    if (completed > 0) {
      stop_ = buffer_.substr(buffer_.size() - completed);
      buffer_.resize(buffer_.size() - completed);
      return release_all_but(0);
    }
  }
  size_t partial = 0;
  for (const Search& search : searches_) partial = std::max(partial, search.matched);
  return release_all_but(partial);
}

std::string StopMatcher::flush() {
  for (Search& search : searches_) search.matched = 0;
  return release_all_but(0);
}

std::string StopMatcher::release_all_but(size_t held_bytes) {
  std::string text = buffer_.substr(released_, buffer_.size() - held_bytes - released_);
  released_ += text.size();
  if (released_ >= held_bytes) {  // moving the held bytes at every push would take quadratic time
    buffer_.erase(0, released_);
    released_ = 0;
  }
  return text;
}

}  // namespace outrider
