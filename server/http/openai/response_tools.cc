#include "server/http/openai/response_tools.h"

#include "server/http/api/fields.h"
#include "server/request/limits.h"

namespace outrider {
namespace {

Tool read_tool_search(JsonField& entry) {
  const JsonField execution = entry.take("execution");
  execution.check(execution.json() == JsonTree("client"),
                  R"(must be "client": this server runs no tools)");
  Tool tool{
      .name = kToolSearch,
      .description = "Finds further tools, which can then be called.",
      .parameters =
          R"({"type":"object","properties":{"query":{"type":"string"}},"required":["query"]})"};
  entry.take("description").read(tool.description);
  if (const JsonField schema = entry.take("parameters")) tool.parameters = schema.object_text();
  return tool;
}

void add_response_tools(const JsonField& list, const std::string& space, std::vector<Tool>& tools,
                        ToolForms& forms) {
  for (JsonField& entry : list.elements(kMaxTools)) {
    const JsonField type_field = entry.take("type");
    // Codex always offers this one, which OpenAI's servers would run.
    if (type_field.as<std::string>().starts_with("web_search")) continue;
    const std::string type = space.empty()
                                 ? type_field.one_of({"function", "namespace", kToolSearch})
                                 : type_field.one_of({"function"});
    if (type == "namespace") {
      const JsonField name = entry.take("name");
      name.check(!name.as<std::string>().empty(), "is empty");
      add_response_tools(entry.take("tools"), name.as<std::string>(), tools, forms);
    } else if (type == kToolSearch) {
      tools.push_back(read_tool_search(entry));
      forms.has_search = true;
    } else {
      Tool& tool = tools.emplace_back(read_tool(entry, "parameters"));
      const std::string flat = flat_tool_name(space, tool.name);
      entry.check(flat.size() <= kMaxToolNameBytes, "has a name of more than ", kMaxToolNameBytes,
                  " bytes");
      if (!space.empty()) forms.namespaced[flat] = {space, tool.name};
      tool.name = flat;
    }
    entry.ignore({"description", "defer_loading"});
    entry.finish();
  }
}

}  // namespace

std::string flat_tool_name(const std::string& space, const std::string& name) {
  return space.empty() || space.ends_with("__") ? space + name : concat(space, "__", name);
}

std::vector<Tool> read_response_tools(const JsonField& list, ToolForms& forms) {
  std::vector<Tool> tools;
  add_response_tools(list, "", tools, forms);
  return tools;
}

}  // namespace outrider
