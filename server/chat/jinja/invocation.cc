#include "server/chat/jinja/invocation.h"

#include <algorithm>

namespace outrider::jinja {

std::vector<const Value*> Invocation::match(std::span<const std::string_view> names) const {
  require(positional.size() <= names.size(), callee, " takes at most ", names.size(), " arguments");
  std::vector<const Value*> arguments(names.size());
  for (size_t i = 0; i < positional.size(); ++i) arguments[i] = &positional[i];
  for (const auto& [name, value] : named) {
    budget.spend_bytes(names.size(), name.size() + kLookupBytes);
    const size_t i = std::find(names.begin(), names.end(), name) - names.begin();
    require(i < names.size(), callee, " has no argument '", name, "'");
    require(arguments[i] == nullptr, callee, " got the argument '", name, "' twice");
    arguments[i] = &value;
  }
  return arguments;
}

void Invocation::bind(std::span<const Parameter> parameters, std::span<Value> values) const {
  std::vector<std::string_view> names;
  for (const Parameter& parameter : parameters) names.push_back(parameter.name);
  const std::vector<const Value*> arguments = match(names);
  for (size_t i = 0; i < parameters.size(); ++i) {
    require(arguments[i] || parameters[i].fallback, callee, " needs the argument '", names[i], "'");
    values[i] = arguments[i] ? *arguments[i] : *parameters[i].fallback;
  }
}

Value Builtin::operator()(const Value& subject, const Invocation& call) const {
  call.budget.spend_step();
  spend_on_text(subject, call.budget);
  for (const Value& argument : call.positional) spend_on_text(argument, call.budget);
  for (const auto& argument : call.named) spend_on_text(argument.second, call.budget);
  return body(subject, call);
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  for (const Builtin& builtin : table) {
    if (builtin.name == name) return &builtin;
  }
  return nullptr;
}

void spend_on_text(const Value& value, Budget& budget) {
  budget.spend_bytes(value.is(Value::Kind::kString) ? value.view().size() : 1);
}

}  // namespace outrider::jinja
