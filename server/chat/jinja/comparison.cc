#include "server/chat/jinja/comparison.h"

#include <algorithm>

#include "server/chat/jinja/access.h"
#include "server/chat/jinja/strings.h"

namespace outrider::jinja {
namespace {

bool are_like_lists(const Value& left, const Value& right) {
  return left.is(Value::Kind::kList) && right.is(Value::Kind::kList) &&
         left.list().flavor == right.list().flavor;
}

// How many items the lists have in common, from the first on.
size_t common_prefix(const List& left, const List& right, Budget& budget) {
  const size_t size = std::min(left.items.size(), right.items.size());
  size_t count = 0;
  while (count < size && equals(left.items[count], right.items[count], budget)) ++count;
  return count;
}

bool lists_equal(const List& left, const List& right, Budget& budget) {
  if (left.flavor == List::Flavor::kGenerator) return &left == &right;
  const size_t size = left.items.size();
  return size == right.items.size() && common_prefix(left, right, budget) == size;
}

bool dicts_equal(const Dict& left, const Dict& right, Budget& budget) {
  if (left.entries().size() != right.entries().size()) return false;
  for (const auto& [key, value] : left.entries()) {
    const Value* other = find_entry(right, key, budget);
    if (other == nullptr || !equals(value, *other, budget)) return false;
  }
  return true;
}

}  // namespace

bool equals(const Value& left, const Value& right, Budget& budget) {
  using enum Value::Kind;
  budget.spend_step();
  if (left.is_number() && right.is_number()) return std::is_eq(compare(left, right, budget));
  if (left.kind() != right.kind()) return false;
  if (left.is(kString)) {
    return left.view().size() == right.view().size() && std::is_eq(compare(left, right, budget));
  }
  if (left.is(kList))
    return are_like_lists(left, right) && lists_equal(left.list(), right.list(), budget);
  if (left.is(kDict)) return dicts_equal(left.dict(), right.dict(), budget);
  if (left.is(kNamespace)) return &left.space() == &right.space();
  if (left.is(kRoutine)) return &left.routine() == &right.routine();
  if (left.is(kLoop)) return &left.loop() == &right.loop();
  return true;  // both none, or both undefined
}

std::partial_ordering compare(const Value& left, const Value& right, Budget& budget) {
  budget.spend_step();
  if (left.is_integral() && right.is_integral()) return left.integer() <=> right.integer();
  if (left.is_number() && right.is_number()) return left.number() <=> right.number();
  if (left.is(Value::Kind::kString) && right.is(Value::Kind::kString)) {
    budget.spend_bytes(std::min(left.view().size(), right.view().size()));
    return left.view() <=> right.view();
  }
  if (!are_like_lists(left, right) || !left.list().is_list_or_tuple()) {
    fail(ErrorCode::kInvalidArgument, "cannot order ", left.describe(), " and ", right.describe());
  }
  const std::vector<Value>& lefts = left.list().items;
  const std::vector<Value>& rights = right.list().items;
  const size_t same = common_prefix(left.list(), right.list(), budget);
  if (same == lefts.size() || same == rights.size()) return lefts.size() <=> rights.size();
  return compare(lefts[same], rights[same], budget);
}

bool contains(const Value& container, const Value& item, Budget& budget) {
  if (container.is(Value::Kind::kString)) {
    budget.spend_bytes(container.view().size());
    return find_text(container.view(), item.view()) != std::string_view::npos;
  }
  if (container.is(Value::Kind::kDict))
    return find_entry(container.dict(), item, budget) != nullptr;
  if (container.is(Value::Kind::kUndefined)) return false;
  const std::vector<Value>& items = container.list().items;
  return std::any_of(items.begin(), items.end(),
                     [&](const Value& held) { return equals(held, item, budget); });
}

}  // namespace outrider::jinja
