#include "server/chat/jinja/access.h"

#include <algorithm>
#include <optional>

#include "server/chat/jinja/methods.h"
#include "server/chat/jinja/strings.h"

namespace outrider::jinja {
namespace {

// The indices that a slice selects: first, first + step, and so on.
struct Stride {
  int64_t first;
  int64_t step;
  int64_t count;
};

Stride resolve_slice(int64_t size, const Value& start, const Value& stop, const Value& stride) {
  const bool has_step = !stride.is(Value::Kind::kNone);
  const int64_t step = has_step ? std::clamp(stride.integer(), -size - 1, size + 1) : 1;
  require(step != 0, "a slice has the step 0");
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = low + size;
  const auto place = [&](const Value& index, int64_t omitted) {
    if (index.is(Value::Kind::kNone)) return omitted;
    return std::clamp(index.integer() + (index.integer() < 0 ? size : 0), low, high);
  };
  const int64_t first = place(start, step > 0 ? low : high);
  const int64_t last = place(stop, step > 0 ? high : low);
  const int64_t span = step > 0 ? last - first : first - last;
  return {first, step, span > 0 ? (span - 1) / std::abs(step) + 1 : 0};
}

MarkedText slice_text(const MarkedText& text, Stride stride, Budget& budget) {
  budget.spend_bytes(text.view().size());
  if (stride.step == 1) {
    const std::string_view from = skip_characters(text.view(), stride.first);
    return substring(text, {from.begin(), skip_characters(from, stride.count).begin()}, budget);
  }
  budget.spend_bytes(text.view().size(), sizeof(std::string_view));
  std::vector<std::string_view> characters;
  for (auto rest = text.view(); !rest.empty();) characters.push_back(pop_front_bytes(rest));
  TextBuilder result(budget);
  for (int64_t i = 0; i < stride.count; ++i) {
    result.append(text, characters[stride.first + i * stride.step]);
  }
  return result.finish();
}

bool is_indexed(const Value& subject) {
  return subject.is(Value::Kind::kString) ||
         (subject.is(Value::Kind::kList) && subject.list().has_subscripts());
}

Value item_at(const Value& subject, int64_t index, Budget& budget) {
  spend_on_text(subject, budget);
  const int64_t size = length_of(subject);
  if (index < -size || index >= size) return Undefined{};
  if (index < 0) index += size;
  if (subject.is(Value::Kind::kList)) return subject.list().items[index];
  return slice_text(subject.text(), {.first = index, .step = 1, .count = 1}, budget);
}

std::optional<Value> loop_attribute(const Loop& loop, std::string_view name) {
  const std::vector<Value>& items = loop.items.list().items;
  const int64_t length = std::ssize(items);
  const int64_t left = length - 1 - loop.index;
  if (name == "index0") return loop.index;
  if (name == "index") return loop.index + 1;
  if (name == "first") return loop.index == 0;
  if (name == "last") return left == 0;
  if (name == "length") return length;
  if (name == "revindex0") return left;
  if (name == "revindex") return left + 1;
  if (name == "depth0") return 0;
  if (name == "depth") return 1;
  if (name == "previtem" && loop.index > 0) return items[loop.index - 1];
  if (name == "nextitem" && left > 0) return items[loop.index + 1];
  return std::nullopt;
}

std::optional<Value> find_attribute(const Value& subject, std::string_view name) {
  if (subject.is(Value::Kind::kLoop)) return loop_attribute(subject.loop(), name);
  if (subject.is(Value::Kind::kNamespace)) {
    const auto& attributes = subject.space().attributes;
    if (const auto found = attributes.find(name); found != attributes.end()) return found->second;
  }
  if (const Builtin* method = find_method(subject.kind(), name)) return Routine{*method, subject};
  return std::nullopt;
}

void require_defined(const Value& subject) {
  if (subject.is(Value::Kind::kUndefined)) subject.reject("a value with attributes or items");
}

}  // namespace

Value attribute_of(const Value& subject, std::string_view name, Budget& budget) {
  require_defined(subject);
  budget.spend_bytes(name.size());
  if (std::optional<Value> attribute = find_attribute(subject, name)) return *std::move(attribute);
  const Value* entry = subject.is(Value::Kind::kDict) ? subject.dict().find(name) : nullptr;
  return entry ? *entry : Undefined{name};
}

Value item_of(const Value& subject, const Value& key, Budget& budget) {
  require_defined(subject);
  if (key.is_integral() && is_indexed(subject)) return item_at(subject, key.integer(), budget);
  if (subject.is(Value::Kind::kDict)) {
    if (const Value* entry = find_entry(subject.dict(), key, budget)) return *entry;
  }
  if (!key.is(Value::Kind::kString)) return Undefined{};
  return find_attribute(subject, key.view()).value_or(Undefined{});
}

Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step,
               Budget& budget) {
  if (!is_indexed(subject)) subject.reject("a string or list to slice");
  const Stride stride = resolve_slice(length_of(subject), start, stop, step);
  if (subject.is(Value::Kind::kString)) return slice_text(subject.text(), stride, budget);
  budget.spend_bytes(stride.count, sizeof(Value));
  List result{.flavor = subject.list().flavor};
  for (int64_t i = 0; i < stride.count; ++i) {
    result.items.push_back(subject.list().items[stride.first + i * stride.step]);
  }
  return result;
}

const Value* find_entry(const Dict& dict, const Value& key, Budget& budget) {
  spend_on_text(key, budget);
  return dict.find(key);
}

int64_t length_of(const Value& subject) {
  using enum Value::Kind;
  if (subject.is(kUndefined)) return 0;
  if (subject.is(kString)) return count_characters(subject.view());
  if (subject.is(kDict)) return std::ssize(subject.dict().entries());
  if (subject.is(kLoop)) return length_of(subject.loop().items);
  if (!subject.is(kList) || subject.list().flavor == List::Flavor::kGenerator) {
    subject.reject("a value with a length");
  }
  return std::ssize(subject.list().items);
}

std::vector<Value> items_of(const Value& subject, Budget& budget) {
  std::vector<Value> items;
  if (subject.is(Value::Kind::kString)) {
    for (std::string_view rest = subject.view(); !rest.empty();) {
      items.emplace_back(substring(subject.text(), pop_front_bytes(rest), budget));
    }
  } else if (subject.is(Value::Kind::kDict)) {
    for (const auto& [key, value] : subject.dict().entries()) items.push_back(key);
  } else if (!subject.is(Value::Kind::kUndefined)) {
    items = subject.list().items;
  }
  budget.spend_bytes(items.size(), sizeof(Value));
  return items;
}

std::vector<Value> unpack(const Value& subject, size_t count, Budget& budget) {
  std::vector<Value> items = items_of(subject, budget);
  require(items.size() == count, "expected ", count, " values to unpack, not ", items.size());
  return items;
}

std::vector<Value> pairs_of(const Dict& dict, Budget& budget) {
  budget.spend_bytes(dict.entries().size(), kObjectBytes + 3 * sizeof(Value));
  std::vector<Value> pairs;
  for (const auto& [key, value] : dict.entries()) {
    pairs.emplace_back(List{{key, value}, List::Flavor::kTuple});
  }
  return pairs;
}

}  // namespace outrider::jinja
