#include "server/config/suggest.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/ascii.h"

namespace outrider {
namespace {

size_t edit_distance(std::string_view word, std::string_view candidate) {
  std::vector<size_t> costs(candidate.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : word) {
    size_t diagonal = std::exchange(costs[0], costs[0] + 1);
    for (size_t i = 1; i < costs.size(); ++i) {
      const size_t replaced = diagonal + (letter == candidate[i - 1] ? 0 : 1);
      diagonal = std::exchange(costs[i], std::min({replaced, costs[i] + 1, costs[i - 1] + 1}));
    }
  }
  return costs.back();
}

}  // namespace

std::string suggestion(std::string_view word, const std::vector<std::string>& candidates) {
  const std::string typed = to_lower_ascii(word);
  const std::string stem = typed.substr(std::min(typed.find_first_not_of('-'), typed.size()));
  const size_t most_edits = std::clamp<size_t>((stem.size() + 3) / 4, 1, 3);
  const std::string* nearest = nullptr;
  size_t least_edits = SIZE_MAX;
  for (const std::string& candidate : candidates) {
    const size_t edits = edit_distance(typed, candidate);
    const bool is_part = stem.size() >= 4 && candidate.find(stem) != std::string::npos;
    if (edits < least_edits && (edits <= most_edits || is_part)) {
      nearest = &candidate;
      least_edits = edits;
    }
  }
  return nearest != nullptr ? "; the nearest is " + *nearest : "";
}

}  // namespace outrider
