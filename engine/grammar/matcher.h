#pragma once

#include <map>
#include <mutex>
#include <span>

#include "engine/grammar/grammar.h"

namespace outrider {

struct LoadedGrammar;

// The grammars that a rank can match. One thread loads them while another looks them up.
class GrammarStore {
 public:
  // For the grammars that are loaded from now on.
  void set_vocabulary(const Vocabulary& vocabulary);
  void load(GrammarId id, const GrammarImage& image);
  void drop(GrammarId id);

  std::shared_ptr<const LoadedGrammar> at(GrammarId id) const;

 private:
  struct Index;

  std::shared_ptr<const Index> index_;
  mutable std::mutex mutex_;  // guards grammars_
  std::map<GrammarId, std::shared_ptr<const LoadedGrammar>> grammars_;
};

// A token mask has a bit for each id, from the lowest bit of its first word on. 1 allows the token.
using TokenMask = std::span<const uint32_t>;
inline constexpr int kMaskWordBits = 32;

inline bool allows(TokenMask mask, TokenId token) {
  const auto word = static_cast<size_t>(token / kMaskWordBits);
  return token >= 0 && word < mask.size() && (mask[word] >> token % kMaskWordBits & 1) != 0;
}

// Follows one reply through its grammar. A mask depends on the accepted tokens alone, and not on
// what was accepted and rolled back before.
class Matcher {
 public:
  // The stop tokens are allowed exactly where the grammar is complete, and are never its text.
  Matcher(std::shared_ptr<const LoadedGrammar> grammar, std::vector<TokenId> stop_tokens);
  Matcher(const Matcher&) = delete;
  ~Matcher();

  bool is_stop(TokenId token) const;
  // Takes a token other than a stop token. If the grammar bars it, nothing changes.
  bool accept(TokenId token);
  void roll_back(int tokens);

  // The tokens that may come next. Valid until the next call.
  TokenMask mask();
  // If all of the latest mask's tokens start the same text, the longest of them. Otherwise
  // kNoToken.
  TokenId forced_token() const;

 private:
  struct State;

  void set(TokenId token, bool allowed);
  bool admits(const std::string& text);
  void bound_whitespace();

  std::shared_ptr<const LoadedGrammar> grammar_;
  std::vector<TokenId> stop_tokens_;  // sorted
  std::unique_ptr<State> state_;
  std::vector<uint32_t> mask_;
  std::vector<size_t> trailing_whitespace_ = {0};  // in characters, after each accepted token
};

// The processor time that the calling thread has used.
double thread_seconds();

}  // namespace outrider
