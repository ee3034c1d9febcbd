#include "server/config/suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace outrider {
namespace {

// An edit distance in which leaving out a character of the candidate costs least, since people
// shorten names: "port" is nearer to "grpc_port" than to "host".
int distance(std::string_view word, std::string_view candidate) {
  constexpr int kOmission = 1;
  constexpr int kMistake = 4;
  std::vector<int> costs(candidate.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const unsigned char letter : word) {
    int diagonal = std::exchange(costs[0], costs[0] + kMistake);
    for (size_t i = 1; i < costs.size(); ++i) {
      const int replaced = diagonal + (std::tolower(letter) == candidate[i - 1] ? 0 : kMistake);
      diagonal = std::exchange(costs[i],
                               std::min({replaced, costs[i] + kMistake, costs[i - 1] + kOmission}));
    }
  }
  return costs.back();
}

}  // namespace

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  return std::ranges::min(candidates, {},
                          [&](const std::string& candidate) { return distance(word, candidate); });
}

}  // namespace outrider
