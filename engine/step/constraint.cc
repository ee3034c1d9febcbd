#include "engine/step/constraint.h"

#include <algorithm>

namespace outrider {

Constraint::Constraint(std::shared_ptr<const LoadedGrammar> grammar, const Admission& admission,
                       int forced_tokens, int vocab_size)
    : grammar_(std::move(grammar)),
      stop_tokens_(admission.sampling.stop_token_ids),
      forced_tokens_(forced_tokens),
      vocab_size_(vocab_size),
      unmatched_(admission.tokens.begin() + admission.prompt_length, admission.tokens.end()),
      length_(static_cast<int>(admission.tokens.size())) {}

MaskReport Constraint::mask(const TextToMask& text, const MaskedRows& out) noexcept {
  const double began = thread_seconds();
  MaskReport report;
  try {
    catch_up(text);
    if (!stopped_)
      mask_rows({text.tokens + kMaxNewTokens, static_cast<size_t>(text.drafts)}, out, report);
  } catch (const std::exception&) {
    std::fill_n(out.masks, out.words.size(), 0);
    report = {.rows = 1, .is_dead_end = true};
    stopped_ = true;
  }
  report.seconds = static_cast<float>(thread_seconds() - began);
  return report;
}

void Constraint::catch_up(const TextToMask& text) {
  if (!matcher_) matcher_.emplace(grammar_, stop_tokens_);
  const int fresh = text.length - std::exchange(length_, text.length);
  ensure(fresh >= 0 && fresh <= kMaxNewTokens, "a matcher has missed a step");
  unmatched_.insert(unmatched_.end(), text.tokens + kMaxNewTokens - fresh,
                    text.tokens + kMaxNewTokens);
  for (const TokenId token : unmatched_) {
    stopped_ |= matcher_->is_stop(token);
    ensure(stopped_ || matcher_->accept(token), "a committed token does not fit the grammar");
  }
  unmatched_.clear();
}

void Constraint::mask_rows(std::span<const TokenId> drafts, const MaskedRows& out,
                           MaskReport& report) {
  uint32_t forced_drafts = 0;  // a bit for each row whose draft is its forced token
  int row = 0;
  for (;; ++row) {
    const TokenMask mask = matcher_->mask();
    ++report.masks;
    const int size = static_cast<int>(mask.size());
    const int begin = std::min(out.words.begin, size);
    uint32_t* shard = out.masks + static_cast<size_t>(row) * out.words.size();
    std::fill(std::copy(mask.begin() + begin, mask.begin() + std::min(out.words.end, size), shard),
              shard + out.words.size(), 0);

    const TokenId draft = row < std::ssize(drafts) ? drafts[row] : kNoToken;
    const bool goes_on = allows(mask, draft) && !matcher_->is_stop(draft);
    if (!goes_on) report.is_dead_end = std::ranges::none_of(mask, std::identity());
    const TokenId forced = forced_token();
    if (goes_on && forced == draft) {
      forced_drafts |= 1U << row;
    } else {
      follow_forced_text(forced, out.forced[row], report);
    }
    if (!goes_on) break;
    ensure(matcher_->accept(draft), "the matcher refuses a token that its mask allows");
  }
  matcher_->roll_back(row);
  report.rows = row + 1;

  // Such a row's forced text is its draft, and then that of the next row.
  while (--row >= 0) {
    if ((forced_drafts >> row & 1) == 0) continue;
    ForcedText& forced = out.forced[row];
    forced.count = std::min(out.forced[row + 1].count + 1, forced_tokens_);
    forced.tokens[0] = drafts[row];
    std::copy_n(out.forced[row + 1].tokens, forced.count - 1, forced.tokens + 1);
  }
}

TokenId Constraint::forced_token() const {
  const TokenId token = forced_tokens_ > 1 ? matcher_->forced_token() : kNoToken;
  return token < vocab_size_ ? token : kNoToken;
}

void Constraint::follow_forced_text(TokenId first, ForcedText& forced, MaskReport& report) {
  forced.count = 0;
  for (TokenId token = first; token != kNoToken && matcher_->accept(token);
       token = forced_token()) {
    forced.tokens[forced.count++] = token;
    if (forced.count == forced_tokens_) break;
    matcher_->mask();
    ++report.masks;
  }
  matcher_->roll_back(forced.count);
}

}  // namespace outrider
