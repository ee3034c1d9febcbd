#include "engine/grammar/matcher.h"

#include <algorithm>
#include <bit>
#include <ctime>

#include "engine/grammar/xgrammar.h"

namespace outrider {
namespace {

size_t trailing_whitespace_of(const std::string& text) {
  return text.size() - (text.find_last_not_of(" \n\r\t") + 1);
}

}  // namespace

struct GrammarStore::Index {
  xgrammar::TokenizerInfo tokens;
  std::vector<TokenId> special;
  std::vector<TokenId> blank;  // nothing but white space
};

struct LoadedGrammar {
  xgrammar::CompiledGrammar compiled;
  xgrammar::TokenizerInfo tokens;
  std::vector<TokenId> barred;  // the special tokens that it does not name
  std::vector<TokenId> blank;   // empty without JSON
};

struct Matcher::State {
  xgrammar::GrammarMatcher matcher;
};

void GrammarStore::set_vocabulary(const Vocabulary& vocabulary) {
  Index index{index_vocabulary(vocabulary), vocabulary.special};
  for (const auto& [token, text] : index.tokens.GetSortedDecodedVocab()) {
    if (trailing_whitespace_of(text) == text.size()) index.blank.push_back(token);
  }
  index_ = std::make_shared<const Index>(std::move(index));
}

void GrammarStore::load(GrammarId id, const GrammarImage& image) {
  ensure(index_ != nullptr, "a grammar came before its vocabulary");
  LoadedGrammar grammar{
      value_or_fail(xgrammar::CompiledGrammar::DeserializeJSON(image.serialized, index_->tokens)),
      index_->tokens, index_->special, image.has_json ? index_->blank : std::vector<TokenId>()};
  std::erase_if(grammar.barred, [&](TokenId token) {
    return std::ranges::find(image.special_tokens, token) != image.special_tokens.end();
  });
  const std::scoped_lock lock(mutex_);
  grammars_.emplace(id, std::make_shared<const LoadedGrammar>(std::move(grammar)));
}

void GrammarStore::drop(GrammarId id) {
  decltype(grammars_)::node_type dropped;  // is freed after the lock
  const std::scoped_lock lock(mutex_);
  dropped = grammars_.extract(id);
}

std::shared_ptr<const LoadedGrammar> GrammarStore::at(GrammarId id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = grammars_.find(id);
  ensure(found != grammars_.end(), "grammar ", id, " is not loaded");
  return found->second;
}

Matcher::Matcher(std::shared_ptr<const LoadedGrammar> grammar, std::vector<TokenId> stop_tokens)
    : grammar_(std::move(grammar)),
      stop_tokens_(std::move(stop_tokens)),
      state_(std::make_unique<State>(State{xgrammar::GrammarMatcher(grammar_->compiled)})) {
  std::ranges::sort(stop_tokens_);
  const int ids =
      std::max(grammar_->tokens.GetVocabSize(), stop_tokens_.empty() ? 0 : stop_tokens_.back() + 1);
  mask_.resize(ceil_div(ids, kMaskWordBits));
}

Matcher::~Matcher() = default;

bool Matcher::is_stop(TokenId token) const {
  return std::ranges::binary_search(stop_tokens_, token);
}

bool Matcher::accept(TokenId token) {
  if (!state_->matcher.AcceptToken(token)) return false;
  const std::string& text = grammar_->tokens.GetDecodedVocab()[token];
  const size_t trailing = trailing_whitespace_of(text);
  trailing_whitespace_.push_back(trailing +
                                 (trailing == text.size() ? trailing_whitespace_.back() : 0));
  return true;
}

void Matcher::roll_back(int tokens) {
  state_->matcher.Rollback(tokens);
  trailing_whitespace_.resize(trailing_whitespace_.size() - tokens);
}

void Matcher::set(TokenId token, bool allowed) {
  const uint32_t bit = 1U << token % kMaskWordBits;
  uint32_t& word = mask_[token / kMaskWordBits];
  word = allowed ? word | bit : word & ~bit;
}

bool Matcher::admits(const std::string& text) {
  const bool admitted = state_->matcher.AcceptString(text);
  if (admitted) state_->matcher.Rollback(1);
  return admitted;
}

// Between JSON's tokens a line break may come, unlike in a string, and no letter 'q', unlike in
// free text. XGrammar's own max_whitespace_cnt makes each grammar 7 MB larger at 128,000 ids, and
// its masks several times slower.
void Matcher::bound_whitespace() {
  if (grammar_->blank.empty() || !admits("\n ") || admits("q")) return;
  const std::vector<uint32_t> unbounded = mask_;
  for (const TokenId token : grammar_->blank) set(token, false);
  if (std::ranges::none_of(mask_, std::identity())) mask_ = unbounded;
}

TokenMask Matcher::mask() {
  const int ids = grammar_->tokens.GetVocabSize();
  int64_t words = xgrammar::GetBitmaskSize(ids);
  DLTensor tensor{.data = mask_.data(),
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &words};
  state_->matcher.FillNextTokenBitmask(&tensor);
  if (const int used = ids % kMaskWordBits; used > 0) mask_[words - 1] &= (1U << used) - 1;

  for (const TokenId token : grammar_->barred) set(token, false);
  const bool complete = state_->matcher.IsCompleted();
  for (const TokenId token : stop_tokens_) set(token, complete);
  if (trailing_whitespace_.back() >= kMaxJsonWhitespace) bound_whitespace();
  return mask_;
}

// XGrammar's jump-forward calls do not serve here: one copies the reply's whole history, and
// neither returns from a grammar that forces text without end.
TokenId Matcher::forced_token() const {
  if (state_->matcher.IsCompleted()) return kNoToken;
  const std::vector<std::string>& bytes = grammar_->tokens.GetDecodedVocab();
  TokenId longest = kNoToken;
  std::string_view text;
  for (size_t word = 0; word < mask_.size(); ++word) {
    for (uint32_t bits = mask_[word]; bits != 0; bits &= bits - 1) {
      const auto token = static_cast<TokenId>(word * kMaskWordBits + std::countr_zero(bits));
      if (text.starts_with(bytes[token])) continue;
      if (!bytes[token].starts_with(text)) return kNoToken;
      longest = token;
      text = bytes[token];
    }
  }
  return longest;
}

double thread_seconds() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return static_cast<double>(used.tv_sec) + 1e-9 * static_cast<double>(used.tv_nsec);
}

}  // namespace outrider
