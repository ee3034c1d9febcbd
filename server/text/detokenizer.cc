#include "server/text/detokenizer.h"

#include <algorithm>

#include "server/text/utf8.h"

namespace outrider {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, bool skip_special_tokens,
                         std::span<const TokenId> prompt)
    : tokenizer_(&tokenizer),
      skip_special_tokens_(skip_special_tokens),
      // The engine has yet to check the ids.
      at_start_(std::ranges::all_of(
          prompt, [&](TokenId id) { return id < 0 || id >= tokenizer.size() || is_skipped(id); })),
      spaces_to_strip_(at_start_ ? tokenizer.stripped_spaces() : 0) {}

bool Detokenizer::is_skipped(TokenId id) const {
  return tokenizer_->spelling(id).empty() || (skip_special_tokens_ && tokenizer_->is_special(id));
}

std::string Detokenizer::push(TokenId id) {
  if (is_skipped(id)) return "";
  unfinished_ += at_start_ ? tokenizer_->bytes_as_first(id) : tokenizer_->bytes(id);
  at_start_ = false;
  while (spaces_to_strip_ > 0 && unfinished_.starts_with(' ')) {
    unfinished_.erase(0, 1);
    --spaces_to_strip_;
  }
  if (!unfinished_.empty()) spaces_to_strip_ = 0;
  return take_characters(unfinished_);
}

std::string Detokenizer::flush() {
  if (unfinished_.empty()) return "";
  unfinished_.clear();
  return std::string(kReplacementCharacter);
}

}  // namespace outrider
