#include "server/chat/jinja/list_filters.h"

#include <algorithm>
#include <charconv>

#include "server/chat/jinja/access.h"
#include "server/chat/jinja/comparison.h"
#include "server/chat/jinja/filters.h"
#include "server/chat/jinja/operators.h"
#include "server/chat/jinja/predicates.h"
#include "server/chat/jinja/printer.h"
#include "server/chat/jinja/strings.h"

namespace outrider::jinja {
namespace {

Value generator_of(std::vector<Value> items) {
  return List{std::move(items), List::Flavor::kGenerator};
}

// Follows a path such as "function.name" or "parts.0". None leads to the item itself.
Value follow(Value item, const Value& path, Budget& budget) {
  budget.spend_step();
  if (path.is(Value::Kind::kNone)) return item;
  if (!path.is(Value::Kind::kString)) return item_of(item, path, budget);
  for (const Value& part : split(path.text(), ".", -1, budget).items) {
    uint32_t index = 0;
    const auto [end, error] = std::from_chars(part.view().begin(), part.view().end(), index);
    const bool is_index = error == std::errc() && end == part.view().end();
    item = item_of(item, is_index ? int64_t{index} : part, budget);
  }
  return item;
}

// What an item is ordered by.
struct SortKey {
  Value operator()(const Value& item) const {
    Value key = follow(item, path, budget);
    if (case_sensitive.is_true() || !key.is(Value::Kind::kString)) return key;
    return change_case(key.text(), Casing::kLower, budget);
  }

  bool precedes(const Value& left, const Value& right) const {
    return std::is_lt(compare((*this)(left), (*this)(right), budget));
  }

  Value path;
  Value case_sensitive;
  Budget& budget;
};

SortKey bind_sort_key(const Invocation& call) {
  const auto [case_sensitive, path] =
      call.bind({{"case_sensitive", false}, {"attribute", nullptr}});
  return {path, case_sensitive, call.budget};
}

Value sorted(std::vector<Value> items, const SortKey& key, bool reverse) {
  std::stable_sort(items.begin(), items.end(), [&](const Value& left, const Value& right) {
    return reverse ? key.precedes(right, left) : key.precedes(left, right);
  });
  return List{std::move(items)};
}

Value sort_filter(const Value& subject, const Invocation& call) {
  const auto [reverse, case_sensitive, path] =
      call.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", nullptr}});
  return sorted(items_of(subject, call.budget), {path, case_sensitive, call.budget},
                reverse.integer() != 0);
}

Value dictsort_filter(const Value& subject, const Invocation& call) {
  const auto [case_sensitive, by, reverse] =
      call.bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  require(by.view() == "key" || by.view() == "value", "dictsort sorts by 'key' or 'value'");
  const SortKey key{by.view() == "key" ? 0 : 1, case_sensitive, call.budget};
  return sorted(pairs_of(subject.dict(), call.budget), key, reverse.integer() != 0);
}

template <bool kLargest>
Value extreme_filter(const Value& subject, const Invocation& call) {
  const SortKey key = bind_sort_key(call);
  const std::vector<Value> items = items_of(subject, call.budget);
  if (items.empty()) return Undefined{};
  return *std::min_element(items.begin(), items.end(), [&](const Value& left, const Value& right) {
    return kLargest ? key.precedes(right, left) : key.precedes(left, right);
  });
}

Value unique_filter(const Value& subject, const Invocation& call) {
  const SortKey key = bind_sort_key(call);
  Dict seen;
  std::vector<Value> firsts;
  for (const Value& item : items_of(subject, call.budget)) {
    const Value identity = key(item);
    if (find_entry(seen, identity, call.budget)) continue;
    seen.set(identity, true);
    firsts.push_back(item);
  }
  return generator_of(std::move(firsts));
}

Value list_filter(const Value& subject, const Invocation& call) {
  call.bind_nothing();
  return List{items_of(subject, call.budget)};
}

template <int kIndex>
Value end_filter(const Value& subject, const Invocation& call) {
  call.bind_nothing();
  if (!subject.is(Value::Kind::kList))
    return item_of(list_filter(subject, call), kIndex, call.budget);
  const std::vector<Value>& items = subject.list().items;
  if (items.empty()) return Undefined{};
  return kIndex == 0 ? items.front() : items.back();
}

Value reverse_filter(const Value& subject, const Invocation& call) {
  call.bind_nothing();
  if (subject.is(Value::Kind::kString)) return slice_of(subject, nullptr, nullptr, -1, call.budget);
  std::vector<Value> items = items_of(subject, call.budget);
  std::reverse(items.begin(), items.end());
  const bool is_spent =
      subject.is(Value::Kind::kList) && subject.list().flavor == List::Flavor::kGenerator;
  return List{std::move(items), is_spent ? List::Flavor::kList : List::Flavor::kGenerator};
}

Value items_filter(const Value& subject, const Invocation& call) {
  call.bind_nothing();
  if (subject.is(Value::Kind::kUndefined)) return generator_of({});
  return generator_of(pairs_of(subject.dict(), call.budget));
}

Value join_filter(const Value& subject, const Invocation& call) {
  const auto [separator, path] = call.bind({{"d", ""}, {"attribute", nullptr}});
  TextBuilder text(call.budget);
  bool is_first = true;
  for (const Value& item : items_of(subject, call.budget)) {
    if (!std::exchange(is_first, false)) print(separator, text, call.budget);
    print(follow(item, path, call.budget), text, call.budget);
  }
  return text.finish();
}

Value sum_filter(const Value& subject, const Invocation& call) {
  auto [path, total] = call.bind({{"attribute", nullptr}, {"start", 0}});
  for (const Value& item : items_of(subject, call.budget)) {
    total = add(total, follow(item, path, call.budget), call.budget);
  }
  return total;
}

// The call of the filter or test that the positional argument at `index` names.
Invocation forwarded(const Invocation& call, size_t index) {
  const auto name = call.positional.begin() + index;
  return {name->view(), call.budget, {name + 1, call.positional.end()}, call.named};
}

// Like Jinja's, the lazy filters take any false subject, such as none, for an empty one.
std::vector<Value> lazy_items(const Value& subject, Budget& budget) {
  return subject.is_true() ? items_of(subject, budget) : std::vector<Value>();
}

Value map_filter(const Value& subject, const Invocation& call) {
  std::vector<Value> items = lazy_items(subject, call.budget);
  if (call.positional.empty()) {
    const auto [path, fallback] = call.bind({{"attribute"}, {"default", nullptr}});
    for (Value& item : items) {
      item = follow(item, path, call.budget);
      if (item.is(Value::Kind::kUndefined) && !fallback.is(Value::Kind::kNone)) item = fallback;
    }
  } else {
    const Invocation inner = forwarded(call, 0);
    require(inner.callee != "map", "map cannot apply map");  // nothing would bound the recursion
    const Builtin& filter = filter_named(inner.callee);
    for (Value& item : items) item = filter(item, inner);
  }
  return generator_of(std::move(items));
}

template <bool kKeepPassing, bool kByAttribute>
Value select_filter(const Value& subject, const Invocation& call) {
  constexpr size_t kTestAt = kByAttribute ? 1 : 0;
  require(!kByAttribute || !call.positional.empty(), call.callee, " needs an attribute");
  const Value path = kByAttribute ? call.positional[0] : nullptr;
  std::optional<Invocation> test;
  if (call.positional.size() > kTestAt) test.emplace(forwarded(call, kTestAt));
  std::vector<Value> items = lazy_items(subject, call.budget);
  std::erase_if(items, [&](const Value& item) {
    const Value tested = follow(item, path, call.budget);
    return (test ? test_named(test->callee)(tested, *test) : tested).is_true() != kKeepPassing;
  });
  return generator_of(std::move(items));
}

constexpr Builtin kListFilters[] = {
    {"dictsort", dictsort_filter},
    {"first", end_filter<0>},
    {"items", items_filter},
    {"join", join_filter},
    {"last", end_filter<-1>},
    {"list", list_filter},
    {"map", map_filter},
    {"max", extreme_filter<true>},
    {"min", extreme_filter<false>},
    {"reject", select_filter<false, false>},
    {"rejectattr", select_filter<false, true>},
    {"reverse", reverse_filter},
    {"select", select_filter<true, false>},
    {"selectattr", select_filter<true, true>},
    {"sort", sort_filter},
    {"sum", sum_filter},
    {"unique", unique_filter},
};

}  // namespace

std::span<const Builtin> list_filters() { return kListFilters; }

}  // namespace outrider::jinja
