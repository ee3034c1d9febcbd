#include "server/text/tokenizer.h"

#include <algorithm>

#include "server/text/added_tokens.h"
#include "server/text/bpe.h"
#include "server/text/detokenizer.h"
#include "server/text/listed_tokens.h"
#include "server/text/normalizer.h"
#include "server/text/post_processor.h"
#include "server/text/pre_tokenizer.h"
#include "server/text/token_decoder.h"
#include "server/text/utf8.h"

namespace outrider {

struct TokenEntry {
  std::string spelling;  // empty for an unused id
  std::string bytes;
  std::string bytes_as_first;
  bool added = false;
  bool special = false;
};

namespace {

// Ids index a table, so a file may leave no more than this many unused.
constexpr int kMaxUnusedIds = 1 << 20;

// Positions in a word are 32 bits wide, and normalising and spelling make text longer.
constexpr size_t kMaxTextBytes = size_t{64} << 20;

// The tokens by id.
std::vector<TokenEntry> list_tokens(const Vocabulary& vocabulary, std::span<const AddedToken> added,
                                    const TokenDecoder& decoder) {
  std::vector<TokenEntry> tokens(vocabulary.size());
  const auto place = [&](TokenId id, const std::string& spelling,
                         std::string_view text) -> TokenEntry& {
    require(id - kMaxUnusedIds < vocabulary.size() + std::ssize(added), "the id ", id, " of \"",
            spelling, "\" lies far beyond the other ids");
    if (id >= std::ssize(tokens)) tokens.resize(id + 1);
    TokenEntry& token = tokens[id];
    require(token.spelling.empty() || token.spelling == spelling, "\"", token.spelling, "\" and \"",
            spelling, "\" share the id ", id);
    token.spelling = spelling;
    token.bytes = decoder.bytes(text, /*is_first=*/false);
    token.bytes_as_first = decoder.bytes(text, /*is_first=*/true);
    return token;
  };
  for (const auto& [spelling, id] : vocabulary) place(id, spelling, spelling);
  for (const AddedToken& source : added) {
    TokenEntry& token = place(source.id, source.spelling, source.text);
    token.added = true;
    token.special = source.special;
  }
  return tokens;
}

std::vector<ByteOrigin> trace_origins(size_t text_bytes, std::span<const ByteRange> plain) {
  std::vector<ByteOrigin> origins(text_bytes);
  size_t at = 0;
  for (const auto [begin, end] : plain) {
    ensure(at <= begin && begin <= end && end <= text_bytes,
           "plain ranges must be sorted, disjoint and inside the text");
    for (at = begin; at < end; ++at) origins[at].plain = true;
  }
  if (!origins.empty()) origins.front().first = true;
  return origins;
}

std::string_view spelling_or_nothing(const Tokenizer& tokenizer, TokenId id) {
  return id < tokenizer.size() ? tokenizer.spelling(id) : std::string_view();
}

}  // namespace

// The file's "truncation" and "padding" record the arguments of some past call. Transformers does
// not apply them to later calls, and neither do we.
struct Tokenizer::Pipeline {
  Pipeline(const JsonNode& file, const ListedTokens& listed)
      : model(file["model"]),
        normalizer(file["normalizer"]),
        pre_tokenizer(file["pre_tokenizer"]),
        decoder(file["decoder"]) {
    require(pre_tokenizer.is_byte_level() == decoder.is_byte_level(),
            "pre_tokenizer and decoder must both have a ByteLevel step, or neither");
    auto added = read_added_tokens(file["added_tokens"], model.vocabulary(), normalizer);
    add_listed_tokens(listed, model.vocabulary(), normalizer, added);
    for (const AddedToken& entry : added) {
      (entry.normalized ? added_in_normalized : added_in_original).insert(entry);
      added_vocabulary.insert(entry.spelling, entry.id);
    }
    tokens = list_tokens(model.vocabulary(), added, decoder);
    post_processor = read_post_processor(file["post_processor"], static_cast<int>(tokens.size()));
  }

  void encode(TracedView text, std::vector<TokenId>& ids, size_t max_tokens) const {
    added_in_original.encode(text, ids, [&](TracedView original) {
      added_in_normalized.encode(normalizer.apply(original).view(), ids, [&](TracedView rest) {
        pre_tokenizer.split({rest.text, rest.origins.front().first}, [&](PreTokenizer::Word word) {
          model.encode(word.text, ids, max_tokens);
        });
      });
    });
  }

  const TokenEntry& token(TokenId id) const {
    require(id >= 0 && id < std::ssize(tokens), "token id ", id, " is outside the vocabulary of ",
            tokens.size(), " tokens");
    return tokens[id];
  }

  Bpe model;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  TokenDecoder decoder;
  AddedTokenFinder added_in_original;
  AddedTokenFinder added_in_normalized;
  Vocabulary added_vocabulary;
  PostProcessor post_processor;
  std::vector<TokenEntry> tokens;
};

Tokenizer::Tokenizer(const std::filesystem::path& tokenizer_json) : Tokenizer(tokenizer_json, {}) {}

Tokenizer Tokenizer::of_model(const std::filesystem::path& folder) {
  return {folder / "tokenizer.json", read_listed_tokens(folder)};
}

Tokenizer::Tokenizer(const std::filesystem::path& tokenizer_json, const ListedTokens& listed) {
  JsonNode::read_file(tokenizer_json, [&](const JsonNode& file) {
    pipeline_ = std::make_unique<Pipeline>(file, listed);
  });
}

Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

int Tokenizer::size() const { return static_cast<int>(pipeline_->tokens.size()); }

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens,
                                       std::span<const ByteRange> plain, size_t max_tokens) const {
  require(text.size() <= kMaxTextBytes, "the text has ", text.size(), " bytes; the limit is ",
          kMaxTextBytes);
  require_utf8(text, "the text");
  const auto& [before, after] = pipeline_->post_processor;
  std::vector<TokenId> ids;
  if (add_special_tokens) ids = before;
  pipeline_->encode({text, trace_origins(text.size(), plain)}, ids, max_tokens);
  if (add_special_tokens) ids.insert(ids.end(), after.begin(), after.end());
  return ids;
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  Detokenizer detokenizer(*this, skip_special_tokens);
  std::string text;
  for (const TokenId id : ids) text += detokenizer.push(id);
  return text += detokenizer.flush();
}

std::optional<TokenId> Tokenizer::find(std::string_view token) const {
  const TokenId* id = pipeline_->added_vocabulary.find(token);
  if (id == nullptr) id = pipeline_->model.vocabulary().find(token);
  return id != nullptr ? std::optional(*id) : std::nullopt;
}

std::string_view Tokenizer::spelling(TokenId id) const { return pipeline_->token(id).spelling; }
std::string_view Tokenizer::bytes(TokenId id) const { return pipeline_->token(id).bytes; }
bool Tokenizer::is_added(TokenId id) const { return pipeline_->token(id).added; }
bool Tokenizer::is_special(TokenId id) const { return pipeline_->token(id).special; }

std::string_view Tokenizer::bytes_as_first(TokenId id) const {
  return pipeline_->token(id).bytes_as_first;
}

int Tokenizer::stripped_spaces() const { return pipeline_->decoder.stripped_spaces(); }

void require_same_vocabulary(const Tokenizer& target, const Tokenizer& draft) {
  const auto describe = [](std::string_view spelling) {
    return spelling.empty() ? "unused" : concat('"', spelling, '"');
  };
  for (TokenId id = 0; id < std::max(target.size(), draft.size()); ++id) {
    const std::string_view in_target = spelling_or_nothing(target, id);
    const std::string_view in_draft = spelling_or_nothing(draft, id);
    if (in_target == in_draft) continue;
    if (in_target.empty() ? draft.is_added(id) : in_draft.empty() && target.is_added(id)) continue;
    fail(ErrorCode::kInvalidArgument, "the draft model needs the target's tokenizer, but id ", id,
         " is ", describe(in_target), " in the target's and ", describe(in_draft),
         " in the draft's");
  }
}

}  // namespace outrider
