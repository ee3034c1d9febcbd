#include "server/text/added_tokens.h"

#include <algorithm>

#include "server/text/unicode.h"

namespace outrider {
namespace {

AddedToken read_token(const JsonNode& node, const Normalizer& normalizer) {
  AddedToken token{.id = node["id"].index(),
                   .spelling = std::string(node["content"].string()),
                   .special = node["special"].flag(),
                   .normalized = node["normalized"].flag(),
                   .single_word = node["single_word"].flag(),
                   .lstrip = node["lstrip"].flag(),
                   .rstrip = node["rstrip"].flag()};
  token.text = token.normalized ? normalizer.apply(token.spelling) : token.spelling;
  node["content"].check(!token.text.empty(), "is empty");
  return token;
}

}  // namespace

// Hugging Face disregards the ids in the file: a new token gets the next free one. Where the two
// differ, we cannot know which the model was trained with.
std::vector<AddedToken> read_added_tokens(const JsonNode& list, const Vocabulary& vocabulary,
                                          const Normalizer& normalizer) {
  if (list.is_null()) return {};
  std::vector<AddedToken> tokens;
  TokenId next_id = vocabulary.size();
  for (const JsonNode& node : list.elements()) {
    const AddedToken& token = tokens.emplace_back(read_token(node, normalizer));
    const TokenId* known = vocabulary.find(token.spelling);
    const TokenId expected = known != nullptr ? *known : next_id;
    node.check(token.id == expected, "gives \"", token.spelling, "\" the id ", token.id,
               ", but its place in the vocabulary is ", expected);
    next_id = std::max(next_id, token.id + 1);
  }
  return tokens;
}

void AddedTokenFinder::insert(const AddedToken& token) {
  size_t node = 0;
  for (const char byte : token.text) {
    node = trie_[node].children.try_emplace(byte, trie_.size()).first->second;
    if (node == trie_.size()) trie_.emplace_back();
  }
  if (trie_[node].token < 0) trie_[node].token = static_cast<int>(tokens_.size());
  tokens_.push_back(token);
}

const AddedToken* AddedTokenFinder::longest_prefix(TracedView source) const {
  const AddedToken* longest = nullptr;
  const TrieNode* node = &trie_.front();
  bool plain = false;
  for (size_t i = 0; i < source.text.size(); ++i) {
    const auto child = node->children.find(source.text[i]);
    if (child == node->children.end()) break;
    node = &trie_[child->second];
    plain |= source.origins[i].plain;
    if (node->token >= 0 && !(plain && tokens_[node->token].special))
      longest = &tokens_[node->token];
  }
  return longest;
}

void AddedTokenFinder::encode(TracedView source, std::vector<TokenId>& ids,
                              const EncodeText& encode) const {
  const std::string_view text = source.text;
  size_t encoded = 0;    // bytes
  size_t space_end = 0;  // of the last stripped run, which must not be scanned again and again
  for (size_t end = 0; end < text.size();) {
    const size_t begin = end;
    const AddedToken* token = longest_prefix(source.narrow(text.substr(begin)));
    end += token != nullptr ? token->text.size() : 1;
    if (token == nullptr) continue;
    if (token->single_word &&
        (ends_with_word(text.substr(0, begin)) || starts_with_word(text.substr(end)))) {
      continue;
    }
    // A token made of white space can lie inside the run that the token before it took.
    std::string_view before = text.substr(encoded, std::max(begin, encoded) - encoded);
    if (token->lstrip) before = strip_trailing_space(before);
    if (!before.empty()) encode(source.narrow(before));
    if (token->rstrip && end > space_end) {
      space_end = text.size() - strip_leading_space(text.substr(end)).size();
    }
    const size_t taken_end = token->rstrip ? space_end : end;
    if (!token->lstrip || taken_end > encoded) ids.push_back(token->id);
    encoded = taken_end;
  }
  if (encoded < text.size()) encode(source.narrow(text.substr(encoded)));
}

}  // namespace outrider
