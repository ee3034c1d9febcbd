#include "tests/engine/support/tiny_grammars.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "engine/grammar/compile.h"

namespace outrider {

std::shared_ptr<const Vocabulary> tiny_vocabulary() {
  Vocabulary vocabulary{.special = {kTinyEndThink, kTinyCall, kTinyStop}};
  std::vector<std::string>& bytes = vocabulary.bytes;
  for (int byte = 0; byte < 256; ++byte) bytes.emplace_back(1, static_cast<char>(byte));
  for (const char* piece :
       {"{\"", "\":",   "\",", " \"", "\"}", "name", "na",   "age", "col", "our",
        "red", "green", "gre", "12",  "yes", "no",   "\n\n", "  ",  "ab",  "\n{"}) {
    bytes.emplace_back(piece);
  }
  bytes.resize(kTinyEndThink);  // ids without a token
  bytes.insert(bytes.end(), {"</think>", "<|call|>", "<|end|>"});
  return std::make_shared<const Vocabulary>(std::move(vocabulary));
}

std::shared_ptr<const Grammar> tiny_grammar(const GrammarSpec& spec) {
  return compile_grammar(spec, tiny_vocabulary());
}

std::string tiny_text(std::span<const TokenId> tokens) {
  const std::shared_ptr<const Vocabulary> vocabulary = tiny_vocabulary();
  std::string text;
  for (const TokenId token : tokens) {
    if (token != kTinyStop) text += vocabulary->bytes.at(token);
  }
  return text;
}

GrammarSpec person_spec(bool any_whitespace) {
  return {.kind = GrammarKind::kJsonSchema,
          .text = R"({"type": "object", "required": ["name", "age", "colour"], "properties": {
                        "name": {"type": "string", "pattern": "^[a-z]{1,6}$"},
                        "age": {"type": "integer", "minimum": 0, "maximum": 119},
                        "colour": {"enum": ["red", "green"]}}})",
          .any_whitespace = any_whitespace};
}

bool is_person(const std::string& text) {
  const auto person = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!person.is_object() || person.size() != 3) return false;
  const std::string name = person.value("name", "");
  const int age = person.value("age", -1);
  const std::string colour = person.value("colour", "");
  return !name.empty() && name.size() <= 6 &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz") == std::string::npos && age >= 0 &&
         age < 120 && (colour == "red" || colour == "green");
}

std::vector<std::string> test_rank_command() {
  return {std::filesystem::read_symlink("/proc/self/exe").replace_filename("test_rank")};
}

}  // namespace outrider
