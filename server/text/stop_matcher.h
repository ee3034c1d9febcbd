#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace outrider {

// Cuts a stream of text at the first stop string to be completed; of two that end together, at the
// longer. How the text is cut into pushes changes nothing, and each stop string costs time linear
// in the text. Pushes that are valid UTF-8 give pieces that are.
class StopMatcher {
 public:
  // Throws kInvalidArgument for a stop string that is empty or not UTF-8.
  explicit StopMatcher(std::vector<std::string> stops);

  // The text that is now safe to emit. What may begin a stop string is held back; the stop string
  // and all after it are dropped. Unless `may_stop`, a stop string that this text completes passes.
  std::string push(std::string_view text, bool may_stop = true);

  bool stopped() const { return !stop_.empty(); }
  const std::string& stop() const { return stop_; }  // the one that was found

  // Ends the stream, and returns what was held back.
  std::string flush();

 private:
  // A Knuth-Morris-Pratt search for one stop string.
  struct Search {
    explicit Search(std::string text);
    void advance(char byte);

    std::string stop;
    std::vector<size_t> fallback;  // [n]: the longest proper suffix of stop[0, n) that begins stop
    size_t matched = 0;
  };

  std::string release_all_but(size_t held_bytes);

  std::vector<Search> searches_;
  std::string buffer_;
  size_t released_ = 0;  // buffer_ before this has been emitted
  std::string stop_;
};

}  // namespace outrider
