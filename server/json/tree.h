#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace outrider {

class JsonTree;
struct JsonMember;
using JsonList = std::vector<JsonTree>;
using JsonObject = std::vector<JsonMember>;

// The JSON of requests and replies. It keeps the order of keys, which decides the text of a prompt
// and the order of generated fields, and the spelling of numbers. nlohmann's trees sort the keys,
// or take quadratic time to keep their order.
class JsonTree {
 public:
  enum class Kind : uint8_t { kNull, kFlag, kInteger, kNumber, kString, kList, kObject, kText };

  struct Number {  // any that is not an int64_t
    std::string spelling;
  };
  struct Text {  // a value that is serialised already, for the bulk of a long reply
    std::string json;
  };

  JsonTree();
  JsonTree(std::nullptr_t);
  JsonTree(bool flag);
  JsonTree(int64_t integer);
  JsonTree(uint64_t integer);
  JsonTree(int integer) : JsonTree(int64_t{integer}) {}
  JsonTree(double finite_number);
  JsonTree(std::string string);
  JsonTree(std::string_view string);
  JsonTree(const char* string);
  JsonTree(JsonList list);
  JsonTree(JsonObject object);
  JsonTree(Number number);
  JsonTree(Text text);
  template <class T>
  JsonTree(const std::optional<T>& value) : JsonTree(value ? JsonTree(*value) : JsonTree()) {}

  // Out of line, so that the variant's code is compiled once.
  JsonTree(const JsonTree& other);
  JsonTree(JsonTree&& other) noexcept;
  JsonTree& operator=(const JsonTree& other);
  JsonTree& operator=(JsonTree&& other) noexcept;
  ~JsonTree();

  Kind kind() const { return static_cast<Kind>(value_.index()); }
  bool is_null() const { return kind() == Kind::kNull; }
  bool is_flag() const { return kind() == Kind::kFlag; }
  bool is_number() const { return kind() == Kind::kInteger || kind() == Kind::kNumber; }
  bool is_whole_number() const;  // 5.0 is one
  bool is_string() const { return kind() == Kind::kString; }
  bool is_list() const { return kind() == Kind::kList; }
  bool is_object() const { return kind() == Kind::kObject; }

  // These need a value of their kind. JsonField is for values that are yet to be checked.
  bool flag() const { return std::get<bool>(value_); }
  int64_t integer() const { return std::get<int64_t>(value_); }
  double number() const;
  const std::string& string() const { return std::get<std::string>(value_); }

  // Empty for a value of another kind.
  const JsonList& list() const;
  const JsonObject& members() const;

  // Linear in the number of members. For an absent key, operator[] gives null.
  const JsonTree* find(std::string_view key) const;
  const JsonTree& operator[](std::string_view key) const;

  // Replaces or appends a member of an object.
  JsonTree& set(std::string_view key, JsonTree value);

  // Bytes that form no character become U+FFFD. kSpaced is the layout of Python's json.dumps.
  enum class Layout : uint8_t { kCompact, kSpaced };
  std::string dump(Layout layout = Layout::kCompact) const;
  void dump_to(std::string& out, Layout layout = Layout::kCompact) const;

  // The size of a string or a Text, and otherwise 0.
  size_t text_bytes() const;

  // Numbers are compared by value, and objects whatever their order.
  bool operator==(const JsonTree& other) const;

 private:
  std::variant<std::nullptr_t, bool, int64_t, Number, std::string, JsonList, JsonObject, Text>
      value_;
};

struct JsonMember {
  std::string key;
  JsonTree value;
};

// Serialises a list item by item, so that no tree of the whole is ever held.
class JsonListWriter {
 public:
  void add(const JsonTree& item);
  JsonTree finish() { return JsonTree::Text{std::move(text_ += ']')}; }

 private:
  std::string text_ = "[";
};

}  // namespace outrider
