#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/json/field.h"
#include "server/request/generation.h"

// The tools of the Responses API. To a model, all are plain functions.

namespace outrider {

inline constexpr const char* kToolSearch = "tool_search";  // the type, and the function's name

struct NamespacedName {
  std::string space;
  std::string name;
};

// What it takes to give a call back in the form in which its tool was declared.
struct ToolForms {
  std::map<std::string, NamespacedName> namespaced;  // by the name that the model sees
  bool has_search = false;
};

// Templates know no namespaces, so the model sees one flat name.
std::string flat_tool_name(const std::string& space, const std::string& name);

std::vector<Tool> read_response_tools(const JsonField& list, ToolForms& forms);

}  // namespace outrider
