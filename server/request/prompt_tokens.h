#pragma once

#include <string>
#include <vector>

#include "server/request/generation.h"
#include "server/request/served_model.h"

// From a request's prompts to token ids. Bad input throws kInvalidArgument.

namespace outrider {

size_t chat_bytes(const Chat& chat);

// The tokens of one of the request's prompts, truncated if it asks for that, and checked against
// the model. Errors call the prompt `field`. A chat also sets what to look for in the reply.
std::vector<TokenId> checked_prompt_tokens(const Prompt& prompt, const std::string& field,
                                           const GenerationRequest& request,
                                           const ServedModel& model, ReplySyntax& syntax);

// The tokens of a request's one prompt, even if they pass the context limit.
std::vector<TokenId> tokens_of_prompt(const GenerationRequest& request, const ServedModel& model);

}  // namespace outrider
