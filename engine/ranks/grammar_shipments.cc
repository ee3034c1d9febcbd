#include "engine/ranks/grammar_shipments.h"

#include <utility>

namespace outrider {
namespace {

constexpr size_t kGrammarPieceBytes = size_t{1} << 20;

}  // namespace

bool GrammarShipments::has_arrived(const Grammar& grammar) const {
  return arrived_.contains(grammar.id);
}

void GrammarShipments::order(const std::shared_ptr<const Grammar>& grammar, RequestHandle waiter) {
  const auto [entry, is_new] = orders_.try_emplace(grammar->id, Order{grammar});
  entry->second.waiters.push_back(waiter);
  if (!is_new) return;
  queue_.push_back(grammar);
  std::erase_if(arrived_, [&](const auto& held) {
    if (held.second.expired()) unused_.ids.push_back(held.first);
    return !unused_.ids.empty() && unused_.ids.back() == held.first;
  });
}

std::optional<ToRank> GrammarShipments::next_message() {
  if (!unused_.ids.empty()) return std::exchange(unused_, {});
  if (queue_.empty()) return std::nullopt;
  const Grammar& grammar = *queue_.front();
  if (grammar.vocabulary != vocabulary_) {
    vocabulary_ = grammar.vocabulary;
    return *vocabulary_;
  }
  const auto& [serialized, special_tokens, has_json] = grammar.image;
  GrammarPiece piece{
      grammar.id, {serialized.substr(sent_bytes_, kGrammarPieceBytes), special_tokens, has_json}};
  sent_bytes_ += piece.image.serialized.size();
  piece.is_last = sent_bytes_ == serialized.size();
  if (piece.is_last) {
    queue_.pop_front();
    sent_bytes_ = 0;
  }
  return piece;
}

std::vector<RequestHandle> GrammarShipments::confirm(const GrammarLoaded& answer) {
  auto entry = orders_.extract(answer.id);
  ensure(!entry.empty(), "the ranks loaded a grammar that was never sent");
  if (answer.failure.empty()) {
    arrived_.emplace(answer.id, entry.mapped().grammar);
  } else {
    unused_.ids.push_back(answer.id);  // some ranks may have it
  }
  return std::move(entry.mapped().waiters);
}

}  // namespace outrider
