#include "server/request/grammar_workers.h"

#include "server/request/limits.h"

namespace outrider {
namespace {

Vocabulary vocabulary_of(const Tokenizer& tokenizer, int vocab_size) {
  Vocabulary vocabulary{.bytes = std::vector<std::string>(vocab_size)};
  for (TokenId id = 0; id < std::min(vocab_size, tokenizer.size()); ++id) {
    vocabulary.bytes[id] = tokenizer.bytes(id);
    if (tokenizer.is_special(id)) vocabulary.special.push_back(id);
  }
  return vocabulary;
}

}  // namespace

GrammarWorkers::GrammarWorkers(const Tokenizer& tokenizer, int vocab_size,
                               std::vector<std::string> rank_command)
    : compiler_(vocabulary_of(tokenizer, vocab_size), std::move(rank_command)) {}

void GrammarWorkers::run(const RequestGrammar& constraint, std::function<bool()> is_cancelled,
                         std::function<void(const Result&)> use) {
  if (auto cached = compiler_.find(constraint.spec)) return use([&] { return cached; });
  if (++waiting_ > kMaxWaitingGrammars) {
    --waiting_;
    fail(ErrorCode::kResourceExhausted, "too many requests are waiting for a grammar to compile");
  }
  threads_.post([this, constraint, is_cancelled = std::move(is_cancelled), use = std::move(use)] {
    const auto compile = [&] {
      try {
        return compiler_.compile(constraint.spec, is_cancelled);
      } catch (const Error& error) {
        throw RequestError({error.code(), concat(constraint.field, ": ", error.what())},
                           constraint.field);
      }
    };
    if (!is_cancelled()) use(compile);
    --waiting_;
  });
}

}  // namespace outrider
