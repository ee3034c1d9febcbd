#include "server/reply/schema_types.h"

namespace outrider {
namespace {

// References can form cycles, and can double the work at each level.
constexpr int kMaxVisitedSchemas = 256;

JsonTypes collect_types(const JsonTree& schema, const JsonTree& root, int& visits_left) {
  if (--visits_left < 0) return kAnyType;
  if (const JsonTree& target = follow_reference(schema, root); &target != &schema) {
    return collect_types(target, root, visits_left);
  }
  JsonTypes types = 0;
  const JsonTree& type = schema["type"];
  if (type.is_string()) types = types_named(type.string());
  for (const JsonTree& name : type.list())
    types |= name.is_string() ? types_named(name.string()) : 0;
  if (types != 0) return types;

  if (const JsonTree* value = schema.find("const")) return type_of_value(*value);
  for (const JsonTree& value : schema["enum"].list()) types |= type_of_value(value);
  for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
    for (const JsonTree& option : schema[keyword].list()) {
      types |= collect_types(option, root, visits_left);
    }
  }
  return types != 0 ? types : kAnyType;
}

}  // namespace

JsonTypes type_of_value(const JsonTree& value) {
  if (value.is_null()) return kNullType;
  if (value.is_flag()) return kBooleanType;
  if (value.is_number()) return value.is_whole_number() ? kIntegerType : kFractionType;
  if (value.is_string()) return kStringType;
  return value.is_list() ? kArrayType : kObjectType;
}

JsonTypes types_named(std::string_view name) {
  if (name == "null") return kNullType;
  if (name == "boolean") return kBooleanType;
  if (name == "integer") return kIntegerType;
  if (name == "number") return kIntegerType | kFractionType;
  if (name == "string") return kStringType;
  if (name == "array") return kArrayType;
  return name == "object" ? kObjectType : 0;
}

JsonTypes types_of_schema(const JsonTree& schema, const JsonTree& root) {
  int visits_left = kMaxVisitedSchemas;
  return collect_types(schema, root, visits_left);
}

const JsonTree* find_definition(std::string_view reference, const JsonTree& root) {
  if (reference == "#") return &root;
  for (const std::string folder : {"$defs", "definitions"}) {
    const std::string prefix = "#/" + folder + '/';
    if (!reference.starts_with(prefix)) continue;
    const std::string_view name = reference.substr(prefix.size());
    return name.find_first_of("/~%") == name.npos ? root[folder].find(name) : nullptr;
  }
  return nullptr;
}

const JsonTree& follow_reference(const JsonTree& schema, const JsonTree& root) {
  const JsonTree& reference = schema["$ref"];
  const JsonTree* target =
      reference.is_string() ? find_definition(reference.string(), root) : nullptr;
  return target != nullptr ? *target : schema;
}

}  // namespace outrider
