#include "server/request/served_model.h"

#include "server/request/limits.h"

namespace outrider {

const Tokenizer& tokenizer_for(std::string_view field, const ServedModel& model) {
  require(model.tokenizer != nullptr, field,
          " needs a tokenizer, and this server has loaded no tokenizer.json; use token ids");
  return *model.tokenizer;
}

std::vector<TokenId> tokenize(std::string_view text, bool add_special_tokens,
                              const ServedModel& model, std::string_view field, size_t max_tokens) {
  require_at_most(field, text.size(), kMaxTextBytes, "bytes");
  return tokenizer_for(field, model).encode(text, add_special_tokens, {}, max_tokens);
}

std::string detokenize(std::span<const TokenId> ids, const ServedModel& model,
                       std::string_view field) {
  const Tokenizer& tokenizer = tokenizer_for("Detokenize", model);
  require_at_most(field, ids.size(), kMaxDetokenizeIds, "entries");
  for (const TokenId id : ids) {
    require(id >= 0 && id < tokenizer.size(), field, " holds ", id,
            ", but token ids run from 0 to ", tokenizer.size() - 1);
  }
  return tokenizer.decode(ids, /*skip_special_tokens=*/false);
}

}  // namespace outrider
