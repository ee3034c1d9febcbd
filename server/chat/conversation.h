#pragma once

#include <string>
#include <vector>

namespace outrider {

struct ChatMessage {
  std::string role;
  std::string content;
};

using Chat = std::vector<ChatMessage>;

}  // namespace outrider
