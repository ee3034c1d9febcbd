#include "engine/grammar/xgrammar.h"

#include <utility>

namespace outrider {
namespace {

std::optional<std::string>& xgrammar_warning() {
  thread_local std::optional<std::string> warning;
  return warning;
}

}  // namespace

xgrammar::TokenizerInfo index_vocabulary(const Vocabulary& vocabulary) {
  std::vector<std::string> tokens = vocabulary.bytes;
  for (std::string& token : tokens) {
    if (token.find(kSpecialMark) != std::string::npos) token.clear();  // which bars it
  }
  for (const TokenId id : vocabulary.special) {
    if (!tokens.at(id).empty()) tokens[id].insert(0, 1, kSpecialMark);
  }
  // Stop tokens differ by request, so Matcher sees to them.
  return {tokens, xgrammar::VocabType::RAW, std::nullopt, std::vector<int32_t>()};
}

std::optional<std::string> take_xgrammar_warning() {
  return std::exchange(xgrammar_warning(), std::nullopt);
}

}  // namespace outrider

// XGrammar leaves these two to its user. Its own would print, with its paths and the client's text.
namespace xgrammar {

// NOLINTNEXTLINE(readability-identifier-naming)
[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/,
                               const std::string& message) {
  outrider::fail(outrider::ErrorCode::kInvalidArgument, message);
}

// NOLINTNEXTLINE(readability-identifier-naming)
void LogMessageImpl(const std::string& /*file*/, int /*line*/, int level,
                    const std::string& message) {
  constexpr int kWarningLevel = 2;
  std::optional<std::string>& warning = outrider::xgrammar_warning();
  if (level == kWarningLevel && !warning) warning = message;
}

}  // namespace xgrammar
