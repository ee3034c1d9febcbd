#include "server/reply/marker_search.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "core/error.h"

namespace outrider {

std::string_view trim_blanks(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::optional<TokenId> special_token(std::string_view marker, const Tokenizer* tokenizer) {
  if (tokenizer == nullptr || marker.empty()) return std::nullopt;
  const std::optional<TokenId> token = tokenizer->find(marker);
  return token && tokenizer->is_special(*token) ? token : std::nullopt;
}

std::string MarkerCodes::add(std::string_view marker) {
  const std::optional<TokenId> token = special_token(marker, tokenizer_);
  if (!token) return std::string(marker);
  if (std::string known = code_of(*token); !known.empty()) return known;
  ensure(kFirstCode + tokens_.size() <= UCHAR_MAX, "too many markers are special tokens");
  tokens_.push_back(*token);
  return code_of(*token);
}

std::string MarkerCodes::code_of(TokenId token) const {
  const auto found = std::ranges::find(tokens_, token);
  if (found == tokens_.end()) return "";
  return {static_cast<char>(kFirstCode + (found - tokens_.begin()))};
}

std::string MarkerCodes::without_codes(std::string text) {
  std::erase_if(text, is_code);
  return text;
}

bool MarkerSearch::push(char byte, std::string& passed) {
  partial_ += byte;
  const auto may_become = [this](const std::string& marker) {
    return marker.starts_with(partial_);
  };
  while (!partial_.empty() && std::ranges::none_of(markers_, may_become)) {
    const char first = partial_.front();
    partial_.erase(0, 1);
    if (padding_characters_.find(first) != padding_characters_.npos) {
      padding_ += first;
    } else if (!MarkerCodes::is_code(first)) {
      passed += padding_;
      passed += first;
      padding_.clear();
    }
  }
  return !partial_.empty() && std::ranges::find(markers_, partial_) != markers_.end();
}

std::string MarkerSearch::take() {
  return std::exchange(padding_, {}) + std::exchange(partial_, {});
}

}  // namespace outrider
