#include "server/request/constraint.h"

#include <algorithm>

#include "server/json/parse.h"
#include "server/reply/call_grammar.h"
#include "server/reply/harmony_grammar.h"
#include "server/reply/schema_check.h"
#include "server/reply/schema_types.h"
#include "server/reply/tag_formats.h"
#include "server/request/limits.h"

namespace outrider {
namespace {

JsonTree any_object_schema() {
  return JsonObject{{"type", "object"}, {"additionalProperties", true}};
}

// A structural tag's format, with each of its schemas checked.
JsonTree checked_format(const JsonField& node) {
  const JsonTree& value = node.json();
  if (value.is_list()) {
    JsonList items;
    for (const JsonField& item : node.elements(kMaxJsonValues))
      items.push_back(checked_format(item));
    return items;
  }
  if (!value.is_object()) return value;
  JsonObject members;
  for (const JsonMember& member : value.members()) {
    const JsonField child = node.member(member);
    members.push_back({member.key, member.key == "json_schema" ? enforceable_schema(child)
                                                               : checked_format(child)});
  }
  return members;
}

// The older form is {"structures": [{"begin", "schema", "end"}], "triggers": [...]}.
JsonTree read_structural_tag(JsonField tag) {
  const JsonField structures = tag.take("structures");
  if (!structures) {
    const JsonField format = tag.take("format");
    format.check(format.json().is_object(), "must be an object");
    return checked_format(format);
  }
  JsonList tags;
  for (JsonField& structure : structures.elements(kMaxTools)) {
    tags.emplace_back(
        JsonObject{{"type", "tag"},
                   {"begin", structure.take("begin").as<std::string>()},
                   {"content", schema_format(enforceable_schema(structure.take("schema")))},
                   {"end", structure.take("end").as<std::string>()}});
  }
  return JsonObject{{"type", "triggered_tags"},
                    {"triggers", tag.take("triggers").json()},
                    {"tags", std::move(tags)}};
}

GrammarSpec tag_spec(JsonTree format) {
  JsonTree tag = JsonObject{{"type", "structural_tag"}};
  return {.kind = GrammarKind::kStructuralTag, .text = tag.set("format", std::move(format)).dump()};
}

// A structured output, alone and as one of a structural tag's formats.
struct CheckedOutput {
  GrammarSpec spec;
  JsonTree format;
};

CheckedOutput check_choices(const StructuredOutput& output) {
  require(!output.choices.empty(), output.field, " has no choices");
  require_at_most(output.field, output.choices.size(), kMaxOutputChoices, "choices");
  JsonList formats;
  for (const std::string& choice : output.choices) {
    formats.push_back(literal_format(choice));
  }
  return {{.kind = GrammarKind::kChoice, .choices = output.choices},
          any_format_of(std::move(formats))};
}

CheckedOutput check_output(const StructuredOutput& output) {
  require_at_most(output.field, output.bytes(), kMaxStructuredOutputBytes, "bytes");
  const std::string& text = output.text;
  switch (output.kind) {
    case StructuredOutput::Kind::kJsonSchema: {
      const JsonTree given = parse_json(text, output.field);
      const JsonTree schema = enforceable_schema(JsonField(given, output.field));
      return {{GrammarKind::kJsonSchema, schema.dump()}, schema_format(schema)};
    }
    case StructuredOutput::Kind::kStructuralTag: {
      const JsonTree given = parse_json(text, output.field);
      const JsonTree format = read_structural_tag(JsonField(given, output.field));
      return {tag_spec(format), format};
    }
    case StructuredOutput::Kind::kRegex:
      return {{GrammarKind::kRegex, text}, JsonObject{{"type", "regex"}, {"pattern", text}}};
    case StructuredOutput::Kind::kGrammar:
      return {{GrammarKind::kEbnf, text},
              JsonObject{{"type", "grammar"},
                         {"grammar", text},
                         {"syntax", text.find("::=") != text.npos ? "ebnf" : "lark"}}};
    case StructuredOutput::Kind::kChoice: return check_choices(output);
    case StructuredOutput::Kind::kJsonObject: break;
  }
  return {{GrammarKind::kJsonObject}, schema_format(any_object_schema())};
}

// The tools that may be called, each with the schema that is to be enforced.
std::vector<ParsedTool> callable_tools(const ReplySyntax& syntax, const ToolChoice& choice) {
  const std::vector<ParsedTool>& offered = *syntax.tools;
  std::vector<ParsedTool> tools;
  for (const ParsedTool& tool : offered) {
    if (!choice.name.empty() && tool.name != choice.name) continue;
    JsonTree schema = any_object_schema();
    if (tool.strict || choice.mode == ToolChoice::Mode::kRequired) {
      const JsonField given(tool.parameters,
                            concat("tools[", &tool - offered.data(), "].parameters"));
      schema = enforceable_schema(given);
      given.check(types_of_schema(schema, schema) == kObjectType, "must describe an object");
      if (syntax.calls->payload == CallPayload::kXml) require_enforceable_as_xml(given, schema);
      if (syntax.calls->payload == CallPayload::kGemma) require_enforceable_as_gemma(given, schema);
    }
    tools.push_back({.name = tool.name, .parameters = std::move(schema)});
  }
  return tools;
}

std::optional<RequestGrammar> constrain_answer(const GenerationRequest& request,
                                               const ReplySyntax& syntax) {
  const std::optional<StructuredOutput>& asked = request.structured_output;
  const bool has_tools = syntax.calls != nullptr;
  const bool is_required = has_tools && request.tool_choice.mode == ToolChoice::Mode::kRequired;
  const bool is_strict = has_tools && std::ranges::any_of(*syntax.tools, &ParsedTool::strict);
  if (!asked && !is_required && !is_strict) return std::nullopt;
  const CheckedOutput output = asked ? check_output(*asked) : CheckedOutput();
  const bool has_headers = syntax.is_harmony && syntax.reasoning_start != ReasoningStart::kClosed;
  if (!has_tools && !has_headers) return RequestGrammar{output.spec, asked->field};

  const std::string field =
      is_required || !asked ? "tools" : asked->field + (has_tools ? " with tools" : "");
  const std::vector<ParsedTool> tools =
      has_tools ? callable_tools(syntax, request.tool_choice) : std::vector<ParsedTool>();
  if (syntax.is_harmony) {
    require(has_headers, "continue_final_message cannot be combined with ", field,
            ", since this model calls tools in a message of its own");
    return RequestGrammar{tag_spec(harmony_reply({.may_reason = syntax.reasoning != nullptr,
                                                  .tools = tools,
                                                  .must_call = is_required,
                                                  .answer = asked ? &output.format : nullptr})),
                          field};
  }
  if (!is_required && !asked) {
    return RequestGrammar{tag_spec(text_with_calls(*syntax.calls, tools, syntax.has_single_call)),
                          field};
  }
  const JsonTree calls = required_calls(*syntax.calls, tools, syntax.has_single_call);
  return RequestGrammar{tag_spec(is_required ? calls : any_format_of({calls, output.format})),
                        field};
}

}  // namespace

std::optional<RequestGrammar> constraint_of(const GenerationRequest& request,
                                            const ReplySyntax& syntax) {
  std::optional<RequestGrammar> constraint = constrain_answer(request, syntax);
  if (!constraint) return std::nullopt;
  // A grammar that is complete allows only stop tokens.
  require(!request.ignore_eos, "ignore_eos cannot be combined with ", constraint->field);
  require(request.min_tokens <= 0, "min_tokens cannot be combined with ", constraint->field);
  require(request.allowed_token_ids.empty(), "allowed_token_ids cannot be combined with ",
          constraint->field);
  GrammarSpec& spec = constraint->spec;
  if (request.structured_output) spec.any_whitespace = request.structured_output->any_whitespace;
  require(spec.any_whitespace || spec.kind != GrammarKind::kStructuralTag,
          "disable_any_whitespace cannot be combined with ",
          syntax.is_harmony ? "this model's format, Harmony" : "tools or a structural tag");
  if (syntax.reasoning != nullptr && syntax.reasoning_start != ReasoningStart::kClosed &&
      !syntax.is_harmony) {
    spec.reasoning_end = syntax.reasoning->close;
    if (syntax.reasoning_start == ReasoningStart::kMayOpen) {
      spec.reasoning_begin = concat(syntax.reasoning->open, syntax.reasoning->label);
    }
  }
  return constraint;
}

}  // namespace outrider
