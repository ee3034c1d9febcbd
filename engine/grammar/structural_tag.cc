#include "engine/grammar/structural_tag.h"

#include <nlohmann/json.hpp>

#include "engine/grammar/xgrammar.h"

namespace outrider {
namespace {

using TagJson = nlohmann::ordered_json;  // a schema's properties are generated in their order

bool holds_literals(const std::string& key) {
  return key != "json_schema" && key != "grammar" && key != "pattern";
}

}  // namespace

std::string TagWriter::mark(std::string literal) {
  std::set<size_t, std::greater<>> places;
  for (const TokenId id : vocabulary_.special) {
    const std::string& name = vocabulary_.bytes.at(id);
    if (name.empty()) continue;
    for (size_t at = literal.find(name); at != std::string::npos; at = literal.find(name, at + 1)) {
      places.insert(at);
      named_.insert(id);
    }
  }
  for (const size_t at : places) literal.insert(at, 1, kSpecialMark);
  return literal;
}

std::string TagWriter::rewrite(const std::string& tag) {
  TagJson root = TagJson::parse(tag);
  for (std::vector<TagJson*> open = {&root}; !open.empty();) {
    TagJson& node = *open.back();
    open.pop_back();
    if (node.is_string()) node = mark(node.get<std::string>());
    if (!node.is_structured()) continue;
    for (const auto& item : node.items()) {
      if (item.key() == "style" && item.value() == "gemma") {
        require(mark(std::string(kGemmaQuote)) != kGemmaQuote,
                "the style gemma needs the special token ", kGemmaQuote);
      }
      if (holds_literals(item.key())) open.push_back(&item.value());
    }
  }
  return root.dump();
}

std::string TagWriter::reasoning(const GrammarSpec& spec) {
  // A special token in the thought could open a call that no grammar covers.
  const TagJson text = {{"type", "any_text"},
                        {"excludes", TagJson::array({std::string{kSpecialMark}})}};
  const TagJson thought = {{"type", "tag"},
                           {"begin", mark(spec.reasoning_begin)},
                           {"content", text},
                           {"end", mark(spec.reasoning_end)}};
  const TagJson line_breaks = {{"type", "regex"}, {"pattern", R"(\n{0,2})"}};
  TagJson format = {{"type", "sequence"}, {"elements", TagJson::array({thought, line_breaks})}};
  if (!spec.reasoning_begin.empty()) format = {{"type", "optional"}, {"content", format}};
  return TagJson{{"format", format}}.dump();
}

}  // namespace outrider
