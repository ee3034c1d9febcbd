#include "server/reply/schema_check.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "server/reply/gemma_arguments.h"
#include "server/reply/schema_types.h"
#include "server/text/utf8.h"

namespace outrider {
namespace {

// docs/limits.md lists these for users.
constexpr size_t kMaxSubschemas = 10000;
constexpr size_t kMaxDefinitions = 1000;
constexpr size_t kMaxExclusiveOptions = 128;

// Marks a pattern that stands for a format.
constexpr std::string_view kFormatNote = "$comment";

struct TypedKeyword {
  std::string_view name;
  JsonTypes types;  // those that it constrains
};

constexpr JsonTypes kNumberTypes = kIntegerType | kFractionType;
constexpr std::array<TypedKeyword, 19> kTypedKeywords = {{
    {"minimum", kNumberTypes},
    {"maximum", kNumberTypes},
    {"exclusiveMinimum", kNumberTypes},
    {"exclusiveMaximum", kNumberTypes},
    {"multipleOf", kNumberTypes},
    {"minLength", kStringType},
    {"maxLength", kStringType},
    {"pattern", kStringType},
    {"format", kStringType},
    {"items", kArrayType},
    {"prefixItems", kArrayType},
    {"minItems", kArrayType},
    {"maxItems", kArrayType},
    {"properties", kObjectType},
    {"required", kObjectType},
    {"additionalProperties", kObjectType},
    {"propertyNames", kObjectType},
    {"minProperties", kObjectType},
    {"maxProperties", kObjectType},
}};

// XGrammar reads the first of these that a schema has, and nothing beside it.
constexpr std::array<std::string_view, 6> kSoleKeywords = {"$ref",  "const", "enum",
                                                           "anyOf", "oneOf", "allOf"};

constexpr std::array<std::string_view, 13> kUnenforcedKeywords = {"not",
                                                                  "if",
                                                                  "contains",
                                                                  "dependentRequired",
                                                                  "dependencies",
                                                                  "uniqueItems",
                                                                  "dependentSchemas",
                                                                  "patternProperties",
                                                                  "$dynamicRef",
                                                                  "$recursiveRef",
                                                                  "unevaluatedItems",
                                                                  "unevaluatedProperties",
                                                                  "divisibleBy"};

constexpr std::array<std::string_view, 14> kEnforcedFormats = {
    "date",         "time",
    "date-time",    "duration",
    "email",        "hostname",
    "ipv4",         "ipv6",
    "uri",          "uri-reference",
    "uri-template", "uuid",
    "json-pointer", "relative-json-pointer"};

template <size_t N>
bool is_among(const std::array<std::string_view, N>& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

JsonTypes constrained_by(std::string_view keyword) {
  const auto* found = std::ranges::find(kTypedKeywords, keyword, &TypedKeyword::name);
  return found != kTypedKeywords.end() ? found->types : 0;
}

JsonTypes read_types(const JsonField& type) {
  if (!type) return kAnyType;
  JsonTypes types = 0;
  for (const JsonField& name : type.json().is_list() ? type.elements(7) : std::vector{type}) {
    types |= types_named(
        name.one_of({"object", "array", "string", "number", "integer", "boolean", "null"}));
  }
  type.check(types != 0, "is empty");
  return types;
}

JsonTree type_names(JsonTypes types) {
  JsonList names;
  for (const char* name : {"object", "array", "string", "number", "integer", "boolean", "null"}) {
    if ((types & types_named(name)) != types_named(name)) continue;
    types &= ~types_named(name);
    names.emplace_back(name);
  }
  return names.size() == 1 ? names.front() : JsonTree(names);
}

// The values that a schema lists, if it does.
JsonList listed_values(const JsonTree& schema) {
  const JsonTree* value = schema.find("const");
  return value != nullptr ? JsonList(1, *value) : schema["enum"].list();
}

// XGrammar's own patterns for these admit 30 February, a 61st second and 01.02.03.04, which clients
// then fail to parse. Empty for other formats.
std::string exact_pattern(std::string_view format) {
  constexpr std::string_view kDate =
      R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
      R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29))";
  constexpr std::string_view kTime =
      R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  constexpr std::string_view kOctet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  if (format == "date") return std::string(kDate);
  if (format == "time") return std::string(kTime);
  if (format == "date-time") return concat(kDate, 'T', kTime);
  return format == "ipv4" ? concat('(', kOctet, "\\.){3}", kOctet) : "";
}

// XGrammar keeps a pattern within a JSON string only if it is written in printable ASCII.
std::string ascii_pattern(std::string_view pattern) {
  std::string spelled;
  for (bool is_escaped = false; !pattern.empty();) {
    const char32_t c = pop_front_character(pattern);
    if (c >= ' ' && c <= '~') {
      spelled += static_cast<char>(c);
    } else {
      spelled += concat(is_escaped ? "u{" : "\\u{", std::hex, uint32_t{c}, '}');
    }
    is_escaped = c == '\\' && !is_escaped;
  }
  return spelled;
}

void check_string_keywords(JsonField& schema, JsonTree& result) {
  const JsonField format = schema.take("format");
  const JsonField pattern = schema.take("pattern");
  if (format) {
    format.check(is_among(kEnforcedFormats, format.as<std::string>()), format.json().dump(),
                 " cannot be enforced");
    pattern.check(!pattern, "cannot be enforced beside format");
    if (const std::string exact = exact_pattern(format.as<std::string>()); exact.empty()) {
      result.set("format", format.json());
    } else {
      result.set("pattern", exact).set(kFormatNote, format.json());
    }
  }
  if (pattern) result.set("pattern", ascii_pattern(pattern.as<std::string>()));
  for (const char* key : {"minLength", "maxLength"}) {
    const JsonField length = schema.take(key);
    if (!length) continue;
    const int count = length.integer_in(0, INT32_MAX);
    const int implied = format.json() == JsonTree("uri") ? 1 : 0;  // as pydantic writes a URL
    if (key == std::string_view("minLength") && count <= implied) continue;
    length.check(!format && !pattern, "cannot be enforced beside pattern or format");
    result.set(key, count);
  }
}

class SchemaChecker {
 public:
  explicit SchemaChecker(const JsonField& root) : root_(root) {}

  JsonTree check_all() {
    for (const char* folder : {"$defs", "definitions"}) {
      root_.check(root_.json()[folder].members().size() <= kMaxDefinitions, "has more than ",
                  kMaxDefinitions, " definitions");
    }
    JsonTree result = check(root_);
    std::map<std::string, JsonObject> definitions;
    while (!unchecked_.empty()) {  // a definition that nothing refers to asks nothing
      const std::string reference = std::move(unchecked_.back());
      unchecked_.pop_back();
      const size_t slash = reference.rfind('/');
      const std::string folder = reference.substr(2, slash - 2);
      const std::string name = reference.substr(slash + 1);
      definitions[folder].push_back({name, check(JsonField(root_).take(folder).take(name))});
    }
    for (auto& [folder, members] : definitions) result.set(folder, std::move(members));
    return result;
  }

 private:
  // The required properties of an object that have listed strings, as a tagged union has.
  using Tags = std::map<std::string, std::set<std::string>>;

  void count_subschema() {
    root_.check(++subschemas_ <= kMaxSubschemas, "has more than ", kMaxSubschemas, " subschemas");
  }

  JsonTree check(JsonField schema) {
    count_subschema();
    if (schema.json() == JsonTree(true)) return JsonObject{};
    schema.check(schema.json().is_object(), "must be an object or true");
    for (const JsonMember& member : schema.json().members()) {
      const bool asks_nothing = member.key == "uniqueItems" && member.value == JsonTree(false);
      if (!is_among(kUnenforcedKeywords, member.key) || asks_nothing) continue;
      schema.member(member).reject("cannot be enforced");
    }
    for (const std::string_view keyword : kSoleKeywords) {
      if (schema.json().find(keyword) != nullptr) return check_sole(schema, keyword);
    }
    return check_typed(schema);
  }

  JsonTree check_sole(JsonField& schema, std::string_view keyword) {
    const JsonField type = schema.take("type");
    const JsonTypes types = read_types(type);
    for (const JsonMember& member : schema.json().members()) {
      const bool is_rival = is_among(kSoleKeywords, member.key) && member.key != keyword;
      // Older versions of pydantic write a literal both ways.
      const bool repeats = is_rival && member.key == "enum" &&
                           member.value.dump() == JsonTree(listed_values(schema.json())).dump();
      if ((!is_rival || repeats) && (constrained_by(member.key) & types) == 0) continue;
      schema.member(member).reject("cannot be enforced beside ", keyword);
    }
    const JsonField field = schema.take(keyword);
    if (keyword == "const" || keyword == "enum") {
      JsonList values = listed_values(schema.json());
      std::erase_if(values, [&](const JsonTree& v) { return (type_of_value(v) & types) == 0; });
      field.check(!values.empty(), "admits no value");
      return JsonObject{{"enum", std::move(values)}};
    }
    JsonTree result = keyword == "$ref" ? check_reference(field) : check_options(field, keyword);
    type.check(!type || (types_of_schema(result, root_.json()) & ~types) == 0,
               "cannot be enforced beside ", keyword);
    return result;
  }

  JsonTree check_reference(const JsonField& field) {
    const auto reference = field.as<std::string>();
    field.check(find_definition(reference, root_.json()) != nullptr, quote_excerpt(reference),
                " is not #, #/$defs/NAME or #/definitions/NAME of this schema");
    if (reference != "#" && references_.insert(reference).second) unchecked_.push_back(reference);
    return JsonObject{{"$ref", reference}};
  }

  JsonTree check_options(const JsonField& field, std::string_view keyword) {
    JsonList options;
    const size_t most = keyword == "oneOf" ? kMaxExclusiveOptions : kMaxSubschemas;
    for (const JsonField& option : field.elements(most)) options.push_back(check(option));
    field.check(!options.empty(), "is empty");
    if (options.size() == 1) return options.front();
    field.check(keyword != "allOf", "cannot be enforced for more than one schema");
    if (keyword == "oneOf") require_exclusive(field);
    return JsonObject{{"anyOf", std::move(options)}};
  }

  // Requires that no value fits two of the options, which makes oneOf the same as anyOf.
  void require_exclusive(const JsonField& field) {
    std::vector<std::pair<JsonTypes, Tags>> earlier;
    for (const JsonTree& option : field.json().list()) {
      const JsonTypes types = types_of_schema(option, root_.json());
      const Tags tags = tags_of(follow_reference(option, root_.json()));
      for (const auto& [other_types, other_tags] : earlier) {
        const JsonTypes shared = types & other_types;
        field.check(
            shared == 0 || (shared == kObjectType && differ(tags, other_tags)) ||
                (shared == kStringType && differ(tags, other_tags)),
            "cannot be enforced unless its schemas differ in type, in their listed strings, "
            "or in those of a required property; use anyOf");
      }
      earlier.emplace_back(types, tags);
    }
  }

  Tags tags_of(const JsonTree& schema) {
    Tags tags;
    const auto add = [&](const std::string& key, const JsonTree& listing) {
      std::set<std::string> strings;
      for (const JsonTree& value : listed_values(listing)) {
        count_subschema();
        if (!value.is_string()) return;
        strings.insert(value.string());
      }
      if (!strings.empty()) tags[key] = std::move(strings);
    };
    add("", schema);
    if (schema["type"] != JsonTree("object")) return tags;
    for (const JsonTree& name : schema["required"].list()) {
      count_subschema();
      if (!name.is_string()) continue;
      add('.' + name.string(), follow_reference(schema["properties"][name.string()], root_.json()));
    }
    return tags;
  }

  static bool differ(const Tags& one, const Tags& other) {
    return std::ranges::any_of(one, [&](const Tags::value_type& tag) {
      const auto twin = other.find(tag.first);
      return twin != other.end() && std::ranges::none_of(tag.second, [&](const std::string& value) {
               return twin->second.contains(value);
             });
    });
  }

  JsonTree check_typed(JsonField& schema) {
    const JsonField type = schema.take("type");
    JsonTypes types = type ? read_types(type) : 0;
    // Without a type, the value is one of those that the keywords speak of.
    for (const JsonMember& member : schema.json().members()) {
      types |= type ? 0 : constrained_by(member.key);
    }
    JsonTree result = JsonObject{};
    if (types == 0) return result;
    result.set("type", type_names(types));
    for (const char* key :
         {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems",
          "maxItems", "minProperties", "maxProperties"}) {
      const JsonField bound = schema.take(key);
      if (!bound || (constrained_by(key) & types) == 0) continue;
      bound.check(bound.json().is_number(), "must be a number");
      result.set(key, bound.json());
    }
    if (const JsonField step = schema.take("multipleOf"); step && (types & kFractionType) != 0) {
      step.reject("can be enforced only for integers");
    }
    if ((types & kStringType) != 0) check_string_keywords(schema, result);
    if ((types & kArrayType) != 0) check_array(schema, result);
    if ((types & kObjectType) != 0) check_object(schema, result);
    return result;
  }

  void check_array(JsonField& schema, JsonTree& result) {
    const JsonField prefix = schema.take("prefixItems");
    JsonList first;
    if (prefix) {
      for (const JsonField& item : prefix.elements(kMaxSubschemas)) first.push_back(check(item));
    }
    const JsonField items = schema.take("items");
    const JsonTree& least = result["minItems"];
    const bool needs_more = least.is_number() && least.number() > static_cast<double>(first.size());
    if (items.json() == JsonTree(false) || (!items && prefix && !needs_more)) {
      result.set("items", false);
    } else {
      result.set("items", items ? check(items) : JsonObject{});
    }
    if (prefix) result.set("prefixItems", std::move(first));
  }

  // An object with properties gets no others, unless the schema asks for them.
  void check_object(JsonField& schema, JsonTree& result) {
    const JsonField declared = schema.take("properties");
    const JsonField others = schema.take("additionalProperties");
    const bool is_closed = others.json() == JsonTree(false);
    const auto other_schema = [&] { return others ? check(others) : JsonTree(JsonObject{}); };
    declared.check(!declared || declared.json().is_object(), "must be an object");
    JsonObject properties;
    std::set<std::string> names;
    for (const JsonMember& member : declared.json().members()) {
      properties.push_back({member.key, check(declared.member(member))});
      names.insert(member.key);
    }
    const JsonField required = schema.take("required");
    if (required) {
      for (const JsonField& entry : required.elements(kMaxSubschemas)) {
        if (!names.insert(entry.as<std::string>()).second) continue;
        entry.check(!is_closed, "is not among the properties, and no others are allowed");
        properties.push_back({entry.as<std::string>(), other_schema()});
      }
      result.set("required", required.json());
    }
    const bool is_open = !is_closed && (others || (!declared && !required));
    // A grammar cannot keep a key from being written twice, and a repeat does not count.
    const JsonField least = schema.take("minProperties");
    least.check(!is_open || !least || least.json().number() <= 1,
                "cannot be enforced above 1 beside additional properties");
    const JsonField keys = schema.take("propertyNames");
    if (keys && keys.json() != JsonTree(JsonObject{{"type", "string"}})) {
      keys.check(properties.empty() && is_open, "cannot be enforced beside properties");
      JsonTree key_schema = check(keys);
      keys.check(types_of_schema(key_schema, root_.json()) == kStringType,
                 "must admit only strings");
      result.set("propertyNames", std::move(key_schema));
    }
    result.set("properties", std::move(properties))
        .set("additionalProperties", is_open ? other_schema() : JsonTree(false));
  }

  const JsonField& root_;
  size_t subschemas_ = 0;
  std::set<std::string> references_;
  std::vector<std::string> unchecked_;
};

void require_bare_keys(const JsonField& field, const JsonTree& value, bool at_every_depth) {
  for (const JsonMember& member : value.members()) {
    field.check(is_bare_key(member.key), "has the key ", quote_excerpt(member.key),
                ", which cannot be enforced, since this model writes keys without quotes");
    if (at_every_depth) require_bare_keys(field, member.value, at_every_depth);
  }
  for (const JsonTree& item : value.list()) require_bare_keys(field, item, at_every_depth);
}

}  // namespace

void require_enforceable_as_gemma(const JsonField& field, const JsonTree& enforceable) {
  field.check(enforceable.find("propertyNames") == nullptr,
              "has propertyNames, which cannot be enforced, since this model writes keys without "
              "quotes");
  require_bare_keys(field, enforceable["properties"], /*at_every_depth=*/false);
  require_bare_keys(field, enforceable["enum"], /*at_every_depth=*/true);
  for (const char* keyword : {"properties", "$defs", "definitions"}) {
    for (const JsonMember& member : enforceable[keyword].members()) {
      require_enforceable_as_gemma(field, member.value);
    }
  }
  for (const char* keyword : {"anyOf", "prefixItems"}) {
    for (const JsonTree& item : enforceable[keyword].list())
      require_enforceable_as_gemma(field, item);
  }
  for (const char* keyword : {"items", "additionalProperties"}) {
    if (const JsonTree* inner = enforceable.find(keyword))
      require_enforceable_as_gemma(field, *inner);
  }
}

void require_enforceable_as_xml(const JsonField& field, const JsonTree& enforceable) {
  std::set<const JsonTree*> seen;
  const JsonTree& object = follow_reference(enforceable, enforceable);
  std::vector<const JsonTree*> pending = {&object["additionalProperties"]};
  for (const JsonMember& member : object["properties"].members()) pending.push_back(&member.value);
  while (!pending.empty()) {
    const JsonTree& value = *pending.back();
    pending.pop_back();
    if (!seen.insert(&value).second) continue;
    pending.push_back(&follow_reference(value, enforceable));
    for (const JsonTree& option : value["anyOf"].list()) pending.push_back(&option);
    if (value.find(kFormatNote) != nullptr) continue;
    for (const char* keyword : {"minLength", "maxLength", "pattern"}) {
      field.check(value.find(keyword) == nullptr, "has a string parameter whose ", keyword,
                  " cannot be enforced, since this model writes it as raw text in XML");
    }
  }
}

JsonTree enforceable_schema(const JsonField& schema) { return SchemaChecker(schema).check_all(); }

}  // namespace outrider
