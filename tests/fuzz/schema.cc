// The input is a JSON Schema.

#include "server/json/parse.h"
#include "server/reply/schema_check.h"
#include "server/reply/schema_types.h"
#include "tests/fuzz/target.h"

namespace outrider {
namespace {

// Listed values and the names of properties are data, in which any word may stand.
void check_references(const JsonTree& schema, const JsonTree& root) {
  if (const JsonTree* reference = schema.find("$ref")) {
    check_property(find_definition(reference->string(), root) != nullptr, "references resolve");
  }
  for (const auto& [keyword, value] : schema.members()) {
    if (keyword == "properties" || keyword == "$defs" || keyword == "definitions") {
      for (const JsonMember& member : value.members()) check_references(member.value, root);
    } else if (keyword != "enum") {
      check_references(value, root);
      for (const JsonTree& item : value.list()) check_references(item, root);
    }
  }
}

}  // namespace

void fuzz(std::string_view input) {
  const JsonTree given = parse_json(input, "the schema");
  const JsonField field(given, "schema");
  const JsonTree enforceable = enforceable_schema(field);
  check_references(enforceable, enforceable);
  for (const auto require_enforceable :
       {require_enforceable_as_xml, require_enforceable_as_gemma}) {
    try {
      require_enforceable(field, enforceable);
    } catch (const Error& error) {
      check_property(error.code() == ErrorCode::kInvalidArgument, error.what());
    }
  }
}

}  // namespace outrider
