#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "server/chat/jinja/marked_text.h"

namespace outrider::jinja {

class Dict;
struct Invocation;
struct List;
struct Loop;
struct Namespace;
struct Routine;

struct Undefined {
  std::string_view name;  // as the template spells it, if known
};

// A Python object, as far as templates can tell. Copies are cheap, and share what they hold.
// Only a Namespace can change. Its rendering owns it, so that values cannot own each other in a
// cycle.
class Value {
 public:
  enum class Kind : uint8_t {
    kUndefined,
    kNone,
    kBoolean,
    kInteger,
    kFloat,
    kString,
    kList,
    kDict,
    kLoop,
    kRoutine,
    kNamespace,
  };

  Value() = default;
  Value(Undefined undefined) : data_(undefined) {}
  Value(std::nullptr_t) : data_(nullptr) {}
  Value(bool flag) : data_(flag) {}
  Value(int integer) : data_(int64_t{integer}) {}
  Value(int64_t integer) : data_(integer) {}
  Value(double number) : data_(number) {}
  Value(const char* trusted) : Value(MarkedText(trusted)) {}
  Value(MarkedText text);
  Value(Namespace* space) : data_(space) {}
  // These throw if the result would be nested more than kMaxValueDepth deep.
  Value(List list);
  Value(Dict dict);
  Value(Loop loop);
  Value(Routine routine);

  Kind kind() const { return static_cast<Kind>(data_.index()); }
  bool is(Kind wanted) const { return kind() == wanted; }
  // As in Python, a boolean is also an integer.
  bool is_integral() const { return is(Kind::kBoolean) || is(Kind::kInteger); }
  bool is_number() const { return is_integral() || is(Kind::kFloat); }
  bool is_true() const;

  // Each of these throws for a value of another kind.
  int64_t integer() const;
  double number() const;
  const MarkedText& text() const;
  std::string_view view() const { return text().view(); }
  const List& list() const;
  const Dict& dict() const;
  const Loop& loop() const;
  const Routine& routine() const;
  Namespace& space() const;

  // For errors: "a string", "the undefined 'x'".
  std::string describe() const;
  [[noreturn]] void reject(std::string_view expected) const;

 private:
  template <class Held>
  const Held& get(std::string_view expected) const;
  void enclose(const Value& part);

  // In the order of Kind.
  std::variant<Undefined, std::nullptr_t, bool, int64_t, double, std::shared_ptr<const MarkedText>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>,
               std::shared_ptr<const Loop>, std::shared_ptr<const Routine>, Namespace*>
      data_;
  int depth_ = 0;
};

struct List {
  // The Python type that it stands for.
  enum class Flavor : uint8_t {
    kList,
    kTuple,
    kRange,
    kView,       // of a dict: it has a length, but no subscripts
    kGenerator,  // from a lazy filter: it has no length, and is true even when empty
  };

  bool is_list_or_tuple() const { return flavor == Flavor::kList || flavor == Flavor::kTuple; }
  bool has_subscripts() const { return is_list_or_tuple() || flavor == Flavor::kRange; }

  std::vector<Value> items;
  Flavor flavor = Flavor::kList;
};

// Keeps the order of insertion. Its keys are strings and integers.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  void set(const Value& key, Value value);
  const Value* find(const Value& key) const;
  const Value* find(std::string_view key) const { return find_position(key); }
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  using Index = std::variant<int64_t, std::string_view>;  // views the text of an entry's key

  static Index index_of(const Value& key);
  const Value* find_position(const Index& index) const;

  std::vector<Entry> entries_;
  std::map<Index, size_t> positions_;
};

// The variable `loop` in one iteration.
struct Loop {
  Value items;  // a List
  int64_t index = 0;
};

// A macro, a global function or a bound method.
struct Routine {
  std::function<Value(const Value& self, const Invocation& call)> body;
  Value self;
};

struct Namespace {
  std::map<std::string_view, Value> attributes;  // the template owns the names
};

}  // namespace outrider::jinja
