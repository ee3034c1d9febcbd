#pragma once

#include <set>

#include "engine/grammar/grammar.h"

namespace outrider {

// Writes structural tags as XGrammar is to get them: with the names of special tokens marked.
class TagWriter {
 public:
  explicit TagWriter(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {}

  std::string rewrite(const std::string& tag);
  // The tag for what comes before the answer.
  std::string reasoning(const GrammarSpec& spec);

  // Those that the tags so far have named.
  std::vector<TokenId> special_tokens() const { return {named_.begin(), named_.end()}; }

 private:
  std::string mark(std::string literal);

  const Vocabulary& vocabulary_;
  std::set<TokenId> named_;
};

}  // namespace outrider
