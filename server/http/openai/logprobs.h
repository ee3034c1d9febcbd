#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>

#include "sampling/params.h"
#include "server/text/tokenizer.h"

// OpenAI's two formats of logprobs. `tokenizer` is null for a model that has none.

namespace outrider {

nlohmann::json chat_logprobs(std::span<const Logprobs> positions, const Tokenizer* tokenizer);

// `offsets` has, for each position, the characters of the reply before it.
nlohmann::json text_logprobs(std::span<const Logprobs> positions, std::span<const size_t> offsets,
                             const Tokenizer* tokenizer);

}  // namespace outrider
