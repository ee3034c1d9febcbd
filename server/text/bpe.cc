#include "server/text/bpe.h"

#include <algorithm>
#include <utility>

#include "server/text/merge_queue.h"
#include "server/text/sentencepiece.h"
#include "server/text/too_many_tokens.h"
#include "server/text/utf8.h"

namespace outrider {
namespace {

uint64_t pair_key(TokenId left, TokenId right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

void require_plain_bpe(const JsonNode& model) {
  const JsonNode type = model["type"];  // older files, GPT-2's among them, leave it out
  if (!type.is_null() && type.string() != "BPE") type.reject_as_unsupported();
  const JsonNode dropout = model["dropout"];
  dropout.check(dropout.is_null() || dropout.number() == 0, "is not supported");
  for (const JsonNode& affix : {model["continuing_subword_prefix"], model["end_of_word_suffix"]}) {
    if (!affix.is_null() && !affix.string().empty()) affix.reject_as_unsupported();
  }
}

// A merge is written "a b" or ["a", "b"].
std::pair<std::string_view, std::string_view> read_pair(const JsonNode& merge) {
  if (!merge.is_string()) {
    const std::vector<JsonNode> pair = merge.elements();
    merge.check(pair.size() == 2, "must hold two tokens");
    return {pair[0].string(), pair[1].string()};
  }
  const std::string_view text = merge.string();
  const size_t space = text.find(' ');
  merge.check(space != std::string_view::npos && space == text.rfind(' '), "must hold two tokens");
  return {text.substr(0, space), text.substr(space + 1)};
}

}  // namespace

Bpe::Bpe(const JsonNode& model) {
  require_plain_bpe(model);
  for (const JsonNode& id : model["vocab"].members()) vocabulary_.insert(id.key(), id.index());
  read_merges(model["merges"]);
  ignore_merges_ = model["ignore_merges"].flag_or(false);
  fuse_unknown_ = model["fuse_unk"].flag_or(false);
  if (!model["unk_token"].is_null()) unknown_token_ = model["unk_token"].string();
  if (!model["byte_fallback"].flag_or(false)) return;
  for (size_t byte = 0; byte < fallback_ids_.size(); ++byte) {
    const TokenId* id = vocabulary_.find(fallback_of_byte(static_cast<char>(byte)));
    if (id != nullptr) fallback_ids_[byte] = *id;
  }
}

void Bpe::read_merges(const JsonNode& merges) {
  int32_t rank = 0;
  for (const JsonNode& merge : merges.elements()) {
    const auto id_of = [&](std::string_view spelling) {
      const TokenId* id = vocabulary_.find(spelling);
      if (id == nullptr)
        merge.reject("needs the token \"", spelling, "\", which the vocabulary lacks");
      return *id;
    };
    const auto [left, right] = read_pair(merge);
    const uint64_t key = pair_key(id_of(left), id_of(right));
    merges_.insert(key, {.rank = rank++, .result = id_of(std::string(left).append(right))});
    longest_merged_bytes_ = std::max(longest_merged_bytes_, left.size() + right.size());
  }
}

void Bpe::encode(std::string_view word, std::vector<TokenId>& ids, size_t max_tokens) const {
  if (ids.size() > max_tokens) throw TooManyTokens(ids.size());
  if (const TokenId* whole = ignore_merges_ ? vocabulary_.find(word) : nullptr) {
    ids.push_back(*whole);
    return;
  }
  std::vector<TokenId> tokens = character_tokens(word);
  const size_t fewest = ids.size() + tokens.size() / longest_merged_bytes_;
  if (fewest > max_tokens) throw TooManyTokens(fewest);
  apply_merges(tokens);
  ids.insert(ids.end(), tokens.begin(), tokens.end());
}

// A character that the vocabulary lacks becomes its bytes, or else the unknown token, or else
// nothing, so that its neighbours may merge. SmolLM2 lacks some control bytes.
// As in Hugging Face, an unknown token waits for the next character that is not spelled in bytes.
std::vector<TokenId> Bpe::character_tokens(std::string_view word) const {
  std::vector<TokenId> tokens;
  tokens.reserve(word.size());
  bool unknown_waits = false;
  while (!word.empty()) {
    const std::string_view character = pop_front_bytes(word);
    const TokenId* id = vocabulary_.find(character);
    if (id == nullptr && append_fallback(character, tokens)) continue;
    if (unknown_waits && (id != nullptr || !fuse_unknown_)) tokens.push_back(unknown_id());
    if (id != nullptr) tokens.push_back(*id);
    unknown_waits = id == nullptr && unknown_token_;
  }
  if (unknown_waits) tokens.push_back(unknown_id());
  return tokens;
}

// Appends a token for every byte, or none.
bool Bpe::append_fallback(std::string_view character, std::vector<TokenId>& tokens) const {
  const auto id_of = [&](char byte) { return fallback_ids_[static_cast<uint8_t>(byte)]; };
  if (!std::ranges::all_of(character, [&](char byte) { return id_of(byte).has_value(); }))
    return false;
  for (const char byte : character) tokens.push_back(*id_of(byte));
  return true;
}

TokenId Bpe::unknown_id() const {
  const TokenId* id = vocabulary_.find(*unknown_token_);
  require(id != nullptr, "the text needs the tokenizer's unk_token \"", *unknown_token_,
          "\", which its vocabulary lacks");
  return *id;
}

// Merges the pair of lowest rank, the leftmost among equals, until none is left. The tokens form
// a linked list, and a queue holds the candidates; one whose pair has since changed is skipped.
void Bpe::apply_merges(std::vector<TokenId>& tokens) const {
  constexpr TokenId kMergedAway = -1;
  const auto count = static_cast<int32_t>(tokens.size());
  if (count < 2) return;
  struct Link {
    int32_t previous;
    int32_t next;
  };
  std::vector<Link> links(count);
  for (int32_t i = 0; i < count; ++i) links[i] = {.previous = i - 1, .next = i + 1};

  const auto merge_at = [&](int32_t left) {
    const bool is_pair = left >= 0 && links[left].next < count;
    return is_pair ? merges_.find(pair_key(tokens[left], tokens[links[left].next])) : nullptr;
  };
  MergeQueue candidates(tokens.size());
  const auto offer = [&](int32_t left) {
    if (const Merge* merge = merge_at(left)) candidates.push(merge->rank, left);
  };

  for (int32_t i = 0; i < count; ++i) offer(i);
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.pop();
    const Merge* merge = tokens[left] == kMergedAway ? nullptr : merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;
    const int32_t right = links[left].next;
    tokens[left] = merge->result;
    tokens[right] = kMergedAway;
    links[left].next = links[right].next;
    if (links[left].next < count) links[links[left].next].previous = left;
    offer(links[left].previous);
    offer(left);
  }
  std::erase(tokens, kMergedAway);
}

}  // namespace outrider
