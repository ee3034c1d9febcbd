#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "server/chat/jinja/value.h"

namespace outrider::jinja {

struct Parameter {
  std::string_view name;
  std::optional<Value> fallback;  // without one, the argument is required
};

// The arguments of one call of a macro, function, method, filter or test.
struct Invocation {
  // One value for each parameter: const auto [old, count] = call.bind({{"old"}, {"count", -1}});
  template <size_t kCount>
  std::array<Value, kCount> bind(const Parameter (&parameters)[kCount]) const {
    std::array<Value, kCount> values;
    bind(parameters, values);
    return values;
  }

  void bind_nothing() const { bind({}, {}); }

  // The argument for each of `names`, or null. Throws if any is left over.
  std::vector<const Value*> match(std::span<const std::string_view> names) const;

  std::string_view callee;
  Budget& budget;
  std::vector<Value> positional;
  std::vector<std::pair<std::string_view, Value>> named;

 private:
  void bind(std::span<const Parameter> parameters, std::span<Value> values) const;
};

// A filter, method or test, by the name that templates use.
struct Builtin {
  using Body = Value (*)(const Value& subject, const Invocation& call);

  // Pays for one pass over each string among the subject and the arguments.
  Value operator()(const Value& subject, const Invocation& call) const;

  std::string_view name;
  Body body;
};

// Null if `table` has no such name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);

// Pays for one pass over `value`, if it is a string.
void spend_on_text(const Value& value, Budget& budget);

}  // namespace outrider::jinja
