#pragma once

#include <optional>
#include <vector>

#include "server/request/constraint.h"
#include "server/request/generation.h"
#include "server/request/served_model.h"

namespace outrider {

struct PreparedRequest {
  std::vector<Request> prompts;
  ReplySyntax syntax;
  std::optional<RequestGrammar> constraint;  // whose grammar the prompts still lack
};

// How many bytes prepare_request() has to work through.
size_t text_bytes(const GenerationRequest& request);

// About how many bytes of the request stay in memory until its replies end, apart from tokens.
size_t lasting_bytes(const GenerationRequest& request);

// Checks the request, fills in the defaults and tokenizes its prompts. Throws kInvalidArgument with
// the field at fault.
PreparedRequest prepare_request(const GenerationRequest& request, const ServedModel& model);

}  // namespace outrider
