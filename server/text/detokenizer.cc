#include "server/text/detokenizer.h"

#include "server/text/utf8.h"

namespace outrider {

std::string Detokenizer::push(TokenId id) {
  if (skip_special_tokens_ && tokenizer_->is_special(id)) return "";
  unfinished_ += tokenizer_->bytes(id);
  return take_characters(unfinished_);
}

std::string Detokenizer::flush() {
  if (unfinished_.empty()) return "";
  unfinished_.clear();
  return std::string(kReplacementCharacter);
}

}  // namespace outrider
