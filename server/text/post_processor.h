#pragma once

#include <vector>

#include "core/portable.h"
#include "server/text/json_node.h"

namespace outrider {

// The "post_processor" of a tokenizer.json: the special tokens that go round a single text.
struct PostProcessor {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

// All its ids must be less than `id_limit`.
PostProcessor read_post_processor(const JsonNode& node, int id_limit);

}  // namespace outrider
