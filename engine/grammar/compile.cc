#include "engine/grammar/compile.h"

#include <atomic>
#include <nlohmann/json.hpp>
#include <sstream>

#include "engine/grammar/structural_tag.h"
#include "engine/grammar/xgrammar.h"

namespace outrider {
namespace {

// EBNF's string literals take JSON's escapes.
xgrammar::Grammar parse_choices(const std::vector<std::string>& choices) {
  require(!choices.empty(), "there is nothing to choose from");
  std::string rule;
  for (const std::string& choice : choices) {
    rule += (rule.empty() ? "root ::= " : " | ") + nlohmann::json(choice).dump();
  }
  return xgrammar::Grammar::FromEBNF(rule);
}

xgrammar::Grammar parse_answer(const GrammarSpec& spec, const xgrammar::TokenizerInfo& index,
                               TagWriter& tags) {
  using xgrammar::Grammar;
  switch (spec.kind) {
    case GrammarKind::kJsonSchema: return Grammar::FromJSONSchema(spec.text, spec.any_whitespace);
    case GrammarKind::kJsonObject:
      return Grammar::FromJSONSchema(R"({"type": "object", "additionalProperties": true})",
                                     spec.any_whitespace);
    case GrammarKind::kRegex: return Grammar::FromRegex(spec.text);
    case GrammarKind::kChoice: return parse_choices(spec.choices);
    case GrammarKind::kEbnf:
      return spec.text.find("::=") != std::string::npos ? Grammar::FromEBNF(spec.text)
                                                        : Grammar::FromLark(spec.text);
    case GrammarKind::kStructuralTag:
      return value_or_fail(Grammar::FromStructuralTag(tags.rewrite(spec.text), index));
  }
  fail(ErrorCode::kInternal, "a grammar of an unknown kind");
}

// A rule's temperature would be ignored. Its max_tokens acts only where a mask was filled just
// before the token, and so would depend on the drafts.
void refuse_rule_options(const xgrammar::Grammar& grammar) {
  std::istringstream rules(grammar.ToString());
  for (std::string rule; std::getline(rules, rule);) {
    const std::string_view name = std::string_view(rule).substr(0, rule.find("::="));
    for (const std::string option : {"max_tokens", "temperature"}) {
      require(name.find(option + "=") == std::string_view::npos, option,
              " is not supported within a grammar");
    }
  }
}

void refuse_warnings() {
  if (const std::optional<std::string> warning = take_xgrammar_warning()) {
    fail(ErrorCode::kInvalidArgument, "a part of it would not be enforced (", *warning, ")");
  }
}

}  // namespace

GrammarImage compile_image(const GrammarSpec& spec, const Vocabulary& vocabulary) try {
  take_xgrammar_warning();
  const xgrammar::TokenizerInfo index = index_vocabulary(vocabulary);
  TagWriter tags(vocabulary);
  xgrammar::Grammar grammar = parse_answer(spec, index, tags);
  refuse_warnings();
  refuse_rule_options(grammar);
  if (!spec.reasoning_end.empty()) {
    grammar = xgrammar::Grammar::Concat(
        {value_or_fail(xgrammar::Grammar::FromStructuralTag(tags.reasoning(spec), index)),
         grammar});
  }
  const xgrammar::CompiledGrammar compiled =
      xgrammar::GrammarCompiler(index, /*max_threads=*/1).CompileGrammar(grammar);
  refuse_warnings();
  const bool has_json = spec.kind == GrammarKind::kJsonSchema ||
                        spec.kind == GrammarKind::kJsonObject ||
                        spec.kind == GrammarKind::kStructuralTag;
  return {compiled.SerializeJSON(), tags.special_tokens(), has_json};
} catch (const std::exception& error) {
  fail(ErrorCode::kInvalidArgument, "the grammar cannot be compiled: ", error.what());
}

std::shared_ptr<const Grammar> make_grammar(GrammarImage image,
                                            std::shared_ptr<const Vocabulary> vocabulary) {
  static std::atomic<GrammarId> last_id = kNoGrammar;
  return std::make_shared<const Grammar>(
      Grammar{++last_id, std::move(vocabulary), std::move(image)});
}

}  // namespace outrider
