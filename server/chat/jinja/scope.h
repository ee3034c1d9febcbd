#pragma once

#include <map>
#include <string_view>
#include <utility>

#include "server/chat/jinja/value.h"

namespace outrider::jinja {

// The variables of the template, of one iteration, or of one call of a macro. It holds views of
// their names.
class Scope {
 public:
  explicit Scope(const Scope* parent = nullptr) : parent_(parent) {}

  void set(std::string_view name, Value value) { variables_[name] = std::move(value); }

  Value get(std::string_view name, Budget& budget) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
      budget.spend_bytes(name.size() + kLookupBytes);
      const auto found = scope->variables_.find(name);
      if (found != scope->variables_.end()) return found->second;
    }
    return Undefined{name};
  }

 private:
  const Scope* parent_;
  std::map<std::string_view, Value> variables_;
};

}  // namespace outrider::jinja
