#pragma once

#include <optional>

#include "engine/grammar/matcher.h"
#include "engine/step/grammar_rows.h"

namespace outrider {

// Where the host writes what a sequence's rows of one step need, from its anchor's row on.
struct MaskedRows {
  uint32_t* masks;  // [rows, words.size()]
  Range words;      // this rank's part of a whole mask
  ForcedText* forced;
};

// One slot's grammar, on the host.
class Constraint {
 public:
  // It looks for forced text of up to `forced_tokens`, among the ids below `vocab_size`.
  Constraint(std::shared_ptr<const LoadedGrammar> grammar, const Admission& admission,
             int forced_tokens, int vocab_size);

  // Masks the rows up to the first whose draft is illegal or a stop token. No later row can become
  // part of the reply. If the matcher fails, the first row gets a mask that allows nothing.
  MaskReport mask(const TextToMask& text, const MaskedRows& out) noexcept;

 private:
  void catch_up(const TextToMask& text);
  void mask_rows(std::span<const TokenId> drafts, const MaskedRows& out, MaskReport& report);
  TokenId forced_token() const;
  void follow_forced_text(TokenId first, ForcedText& forced, MaskReport& report);

  std::shared_ptr<const LoadedGrammar> grammar_;
  std::vector<TokenId> stop_tokens_;
  int forced_tokens_;
  int vocab_size_;
  std::optional<Matcher> matcher_;  // made by the first mask(), off the launching thread
  std::vector<TokenId> unmatched_;  // committed, and not yet accepted by the matcher
  int length_;                      // of the sequence, as far as the host has seen it
  bool stopped_ = false;            // a step may run on after the stop token
};

}  // namespace outrider
