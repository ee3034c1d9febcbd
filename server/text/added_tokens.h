#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "server/text/json_node.h"
#include "server/text/normalizer.h"
#include "server/text/traced_text.h"
#include "server/text/vocabulary.h"

namespace outrider {

// A token that is found in the text as a whole, before the text is split into words.
struct AddedToken {
  TokenId id = 0;
  std::string spelling;
  std::string text;  // what is looked for and decoded: the spelling, normalised if `normalized`
  bool special = false;
  bool normalized = false;   // looked for in the normalised text, not the original
  bool single_word = false;  // not when a word touches it
  bool lstrip = false;       // takes the white space before it
  bool rstrip = false;       // and after it
};

// Reads "added_tokens". `vocabulary` is the model's.
std::vector<AddedToken> read_added_tokens(const JsonNode& list, const Vocabulary& vocabulary,
                                          const Normalizer& normalizer);

// Finds a set of added tokens in text: the leftmost first, and the longest of those.
class AddedTokenFinder {
 public:
  using EncodeText = std::function<void(TracedView)>;

  void insert(const AddedToken& token);

  // Appends the tokens that it finds to `ids`, and calls `encode` on the stretches between them.
  // It passes over a special token that has a plain byte.
  void encode(TracedView source, std::vector<TokenId>& ids, const EncodeText& encode) const;

 private:
  struct TrieNode {
    std::map<char, size_t> children;
    int token = -1;  // its place in tokens_, if one ends here
  };

  const AddedToken* longest_prefix(TracedView source) const;

  std::vector<AddedToken> tokens_;
  std::vector<TrieNode> trie_ = std::vector<TrieNode>(1);
};

}  // namespace outrider
