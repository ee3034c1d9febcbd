#include "server/chat/jinja/value.h"

#include <algorithm>
#include <array>

namespace outrider::jinja {

Value::Value(MarkedText text) : data_(std::make_shared<const MarkedText>(std::move(text))) {}

Value::Value(List list) : depth_(1) {
  for (const Value& item : list.items) enclose(item);
  data_ = std::make_shared<const List>(std::move(list));
}

Value::Value(Dict dict) : depth_(1) {
  for (const auto& [key, value] : dict.entries()) enclose(value);
  data_ = std::make_shared<const Dict>(std::move(dict));
}

Value::Value(Loop loop) {
  enclose(loop.items);
  data_ = std::make_shared<const Loop>(std::move(loop));
}

Value::Value(Routine routine) {
  enclose(routine.self);
  data_ = std::make_shared<const Routine>(std::move(routine));
}

// Comparing, printing and destroying a value all recurse into it.
void Value::enclose(const Value& part) {
  depth_ = std::max(depth_, part.depth_ + 1);
  require(depth_ <= kMaxValueDepth, "a value is nested more than ", kMaxValueDepth, " deep");
}

bool Value::is_true() const {
  if (is_number()) return number() != 0;
  if (is(Kind::kString)) return !view().empty();
  if (is(Kind::kList)) return !list().items.empty() || list().flavor == List::Flavor::kGenerator;
  if (is(Kind::kDict)) return !dict().entries().empty();
  return !is(Kind::kUndefined) && !is(Kind::kNone);
}

template <class Held>
const Held& Value::get(std::string_view expected) const {
  const Held* held = std::get_if<Held>(&data_);
  if (held == nullptr) reject(expected);
  return *held;
}

int64_t Value::integer() const {
  return is(Kind::kBoolean) ? int64_t{std::get<bool>(data_)} : get<int64_t>("an integer");
}

double Value::number() const {
  return is_integral() ? static_cast<double>(integer()) : get<double>("a number");
}

const MarkedText& Value::text() const {
  return *get<std::shared_ptr<const MarkedText>>("a string");
}

const List& Value::list() const { return *get<std::shared_ptr<const List>>("a list"); }
const Dict& Value::dict() const { return *get<std::shared_ptr<const Dict>>("a dict"); }
const Loop& Value::loop() const { return *get<std::shared_ptr<const Loop>>("a loop"); }
const Routine& Value::routine() const { return *get<std::shared_ptr<const Routine>>("a function"); }
Namespace& Value::space() const { return *get<Namespace*>("a namespace"); }

std::string Value::describe() const {
  constexpr std::array kKinds = {
      "an undefined value", "none",   "a boolean", "an integer", "a float",
      "a string",           "a list", "a dict",    "a loop",     "a function",
      "a namespace"};
  constexpr std::array kFlavors = {"a list", "a tuple", "a range", "a dict view", "a generator"};
  if (const auto* undefined = std::get_if<Undefined>(&data_);
      undefined && !undefined->name.empty()) {
    return concat("the undefined '", undefined->name, "'");
  }
  return is(Kind::kList) ? kFlavors[static_cast<size_t>(list().flavor)] : kKinds[data_.index()];
}

void Value::reject(std::string_view expected) const {
  fail(ErrorCode::kInvalidArgument, "expected ", expected, ", not ", describe());
}

Dict::Index Dict::index_of(const Value& key) {
  if (key.is_integral()) return key.integer();
  if (!key.is(Value::Kind::kString)) key.reject("a string or an integer as a key");
  return key.view();
}

void Dict::set(const Value& key, Value value) {
  const auto [position, is_new] = positions_.try_emplace(index_of(key), entries_.size());
  if (is_new) entries_.emplace_back(key, Value());
  entries_[position->second].second = std::move(value);
}

const Value* Dict::find(const Value& key) const {
  return key.is_integral() || key.is(Value::Kind::kString) ? find_position(index_of(key)) : nullptr;
}

const Value* Dict::find_position(const Index& index) const {
  const auto position = positions_.find(index);
  return position == positions_.end() ? nullptr : &entries_[position->second].second;
}

}  // namespace outrider::jinja
