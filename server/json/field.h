#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "server/json/tree.h"

namespace outrider {

// An Error with what an API can tell a client's program about it.
class RequestError : public Error {
 public:
  RequestError(const Error& error, std::string param = "", std::string reason = "")
      : Error(error), param_(std::move(param)), reason_(std::move(reason)) {}

  const std::string& param() const { return param_; }    // the request's field at fault
  const std::string& reason() const { return reason_; }  // such as "context_length_exceeded"

 private:
  std::string param_;
  std::string reason_;
};

// A client's text, cut to a length that suits a message.
std::string excerpt(std::string_view text);
std::string quote_excerpt(std::string_view text);

// A value in a request. Reading it as the wrong type throws a RequestError with its path, such as
// "messages[2].role". A member that is absent reads as null.
class JsonField {
 public:
  using UnknownMemberHandler = std::function<void(const JsonField&)>;

  // The value and the handler must outlive this field and those taken from it.
  explicit JsonField(const JsonTree& value, std::string path = "",
                     const UnknownMemberHandler* on_unknown = nullptr)
      : value_(&value), path_(std::move(path)), on_unknown_(on_unknown) {}

  const JsonTree& json() const { return *value_; }
  const std::string& path() const { return path_; }
  explicit operator bool() const { return !value_->is_null(); }

  // T is bool, int, uint64_t (which wraps a negative number), float or std::string.
  template <class T>
  T as() const;

  // Leaves `target` alone if the value is null.
  template <class T>
  void read(T& target) const {
    if (*this) target = as<T>();
  }
  template <class T>
  void read(std::optional<T>& target) const {
    if (*this) target = as<T>();
  }

  int integer_in(int least, int most) const;
  std::string one_of(std::initializer_list<std::string_view> names) const;
  std::string object_text() const;  // an object, serialised

  // For a list.
  std::vector<JsonField> elements(size_t most) const;
  std::vector<int> integers(size_t most) const;

  // For an object. It remembers which members were taken, and finish() gives the others to the
  // handler, or refuses them if there is none.
  JsonField take(std::string_view key);
  void ignore(std::initializer_list<std::string_view> keys);
  void finish() const;
  JsonField member(const JsonMember& entry) const { return member(entry.value, entry.key); }

  // For an option that we lack. Client libraries send many unasked, with the value that changes
  // nothing, and that value passes.
  void refuse_unless(std::string_view key, std::initializer_list<JsonTree> neutral_values);

  // The message continues the path: reject("must be even").
  template <class... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    const std::string message = concat(path_.empty() ? "the body" : path_, ' ', parts...);
    throw RequestError({ErrorCode::kInvalidArgument, message}, path_);
  }

  template <class... Parts>
  void check(bool condition, const Parts&... parts) const {
    if (!condition) reject(parts...);
  }

 private:
  void check_list(size_t most) const;
  JsonField element(size_t index) const;
  JsonField member(const JsonTree& value, std::string_view key) const;

  const JsonTree* value_;
  std::string path_;
  const UnknownMemberHandler* on_unknown_;
  std::vector<const JsonTree*> taken_;
};

template <>
bool JsonField::as<bool>() const;
template <>
int JsonField::as<int>() const;
template <>
uint64_t JsonField::as<uint64_t>() const;
template <>
float JsonField::as<float>() const;
template <>
std::string JsonField::as<std::string>() const;

}  // namespace outrider
