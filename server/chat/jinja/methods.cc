#include "server/chat/jinja/methods.h"

#include "server/chat/jinja/access.h"
#include "server/chat/jinja/strings.h"

namespace outrider::jinja {
namespace {

template <Ends kEnds>
Value strip_method(const Value& self, const Invocation& call) {
  const auto [characters] = call.bind({{"chars", nullptr}});
  return strip(self.text(), kEnds, characters, call.budget);
}

template <Casing kCasing>
Value case_method(const Value& self, const Invocation& call) {
  call.bind_nothing();
  return change_case(self.text(), kCasing, call.budget);
}

template <Ends kEnd>
bool has_affix(std::string_view text, std::string_view affix) {
  return kEnd == Ends::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Ends kEnd>
Value has_affix_method(const Value& self, const Invocation& call) {
  const auto [affixes] = call.bind({{"affix"}});
  if (!affixes.is(Value::Kind::kList) || affixes.list().flavor != List::Flavor::kTuple) {
    return has_affix<kEnd>(self.view(), affixes.view());
  }
  for (const Value& affix : items_of(affixes, call.budget)) {
    spend_on_text(affix, call.budget);
    if (has_affix<kEnd>(self.view(), affix.view())) return true;
  }
  return false;
}

template <Ends kEnd>
Value remove_affix_method(const Value& self, const Invocation& call) {
  const auto [affix] = call.bind({{"affix"}});
  if (!has_affix<kEnd>(self.view(), affix.view())) return self;
  const size_t size = affix.view().size();
  const auto rest = self.view().substr(kEnd == Ends::kLeft ? size : 0, self.view().size() - size);
  return substring(self.text(), rest, call.budget);
}

Value split_method(const Value& self, const Invocation& call) {
  const auto [separator, max_splits] = call.bind({{"sep", nullptr}, {"maxsplit", -1}});
  return split(self.text(), separator, max_splits.integer(), call.budget);
}

Value rsplit_method(const Value& self, const Invocation& call) {
  const auto reversed = [&](const Value& value) {
    return value.is(Value::Kind::kNone) ? value
                                        : slice_of(value, nullptr, nullptr, -1, call.budget);
  };
  const auto [separator, max_splits] = call.bind({{"sep", nullptr}, {"maxsplit", -1}});
  List parts = split(reversed(self).text(), reversed(separator), max_splits.integer(), call.budget);
  for (Value& part : parts.items) part = reversed(part);
  return reversed(std::move(parts));
}

Value splitlines_method(const Value& self, const Invocation& call) {
  call.bind_nothing();
  List lines;
  for (const std::string_view line : split_lines(self.view(), call.budget)) {
    lines.items.emplace_back(substring(self.text(), line, call.budget));
  }
  return lines;
}

Value replace_method(const Value& self, const Invocation& call) {
  const auto [old, replacement, count] = call.bind({{"old"}, {"new"}, {"count", -1}});
  return replace(self.text(), old.view(), replacement.text(), count.integer(), call.budget);
}

Value find_text_method(const Value& self, const Invocation& call) {
  const auto [wanted] = call.bind({{"sub"}});
  const size_t at = find_text(self.view(), wanted.view());
  return at == std::string_view::npos ? int64_t{-1} : count_characters(self.view().substr(0, at));
}

Value count_method(const Value& self, const Invocation& call) {
  const auto [wanted] = call.bind({{"sub"}});
  if (wanted.view().empty()) return length_of(self) + 1;
  return std::ssize(split(self.text(), wanted.text(), -1, call.budget).items) - 1;
}

Value join_method(const Value& self, const Invocation& call) {
  const auto [parts] = call.bind({{"iterable"}});
  TextBuilder text(call.budget);
  bool is_first = true;
  for (const Value& part : items_of(parts, call.budget)) {
    if (!std::exchange(is_first, false)) text.append(self.text());
    text.append(part.text());
  }
  return text.finish();
}

Value get_method(const Value& self, const Invocation& call) {
  const auto [key, fallback] = call.bind({{"key"}, {"default", nullptr}});
  const Value* entry = self.dict().find(key);
  return entry ? *entry : fallback;
}

Value items_method(const Value& self, const Invocation& call) {
  call.bind_nothing();
  return List{pairs_of(self.dict(), call.budget), List::Flavor::kView};
}

Value keys_method(const Value& self, const Invocation& call) {
  call.bind_nothing();
  return List{items_of(self, call.budget), List::Flavor::kView};
}

Value values_method(const Value& self, const Invocation& call) {
  call.bind_nothing();
  call.budget.spend_bytes(self.dict().entries().size(), sizeof(Value));
  List values{.flavor = List::Flavor::kView};
  for (const auto& [key, value] : self.dict().entries()) values.items.push_back(value);
  return values;
}

constexpr Builtin kStringMethods[] = {
    {"capitalize", case_method<Casing::kCapitalized>},
    {"count", count_method},
    {"endswith", has_affix_method<Ends::kRight>},
    {"find", find_text_method},
    {"join", join_method},
    {"lower", case_method<Casing::kLower>},
    {"lstrip", strip_method<Ends::kLeft>},
    {"removeprefix", remove_affix_method<Ends::kLeft>},
    {"removesuffix", remove_affix_method<Ends::kRight>},
    {"replace", replace_method},
    {"rsplit", rsplit_method},
    {"rstrip", strip_method<Ends::kRight>},
    {"split", split_method},
    {"splitlines", splitlines_method},
    {"startswith", has_affix_method<Ends::kLeft>},
    {"strip", strip_method<Ends::kBoth>},
    {"title", case_method<Casing::kTitleMethod>},
    {"upper", case_method<Casing::kUpper>},
};

constexpr Builtin kDictMethods[] = {
    {"get", get_method},
    {"items", items_method},
    {"keys", keys_method},
    {"values", values_method},
};

}  // namespace

const Builtin* find_method(Value::Kind kind, std::string_view name) {
  if (kind == Value::Kind::kString) return find_builtin(kStringMethods, name);
  return kind == Value::Kind::kDict ? find_builtin(kDictMethods, name) : nullptr;
}

bool is_method_name(std::string_view name) {
  return find_builtin(kStringMethods, name) || find_builtin(kDictMethods, name);
}

}  // namespace outrider::jinja
