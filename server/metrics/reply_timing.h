#pragma once

#include <optional>

namespace outrider {

// In seconds. All but the first count from when the request left the queue.
struct ReplyTiming {
  double queue = 0;
  double first_token = 0;
  std::optional<double> first_content;  // of the answer or a call, and not of the reasoning
  double last_token = 0;
};

}  // namespace outrider
