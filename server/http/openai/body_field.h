#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "server/http/openai/errors.h"

namespace outrider {

// Refuses a body that is too deep or has too many values before it builds anything.
nlohmann::json parse_body(std::string_view body);

// A value in a request's body. Reading it as the wrong type throws an ApiError with its path, such
// as "messages[2].role". A member that is absent reads as null.
class BodyField {
 public:
  explicit BodyField(const nlohmann::json& value, std::string path = "")
      : value_(&value), path_(std::move(path)) {}

  const nlohmann::json& json() const { return *value_; }
  explicit operator bool() const;  // not null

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

  // For a list.
  std::vector<BodyField> elements(size_t most) const;
  std::vector<int> integers(size_t most) const;

  // For an object. It remembers which members were taken, so that none is silently ignored.
  BodyField take(const std::string& key);
  void refuse_untaken() const;

  // The message continues the path: reject("must be even").
  template <class... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    throw ApiError(400, concat(path_.empty() ? "the body" : path_, ' ', parts...), {path_});
  }

  template <class... Parts>
  void check(bool condition, const Parts&... parts) const {
    if (!condition) reject(parts...);
  }

 private:
  void check_list(size_t most) const;
  BodyField element(size_t index) const;
  BodyField member(const nlohmann::json& value, std::string_view key) const;

  const nlohmann::json* value_;
  std::string path_;
  std::vector<std::string> taken_;
};

template <>
bool BodyField::as<bool>() const;
template <>
int BodyField::as<int>() const;
template <>
uint64_t BodyField::as<uint64_t>() const;
template <>
float BodyField::as<float>() const;
template <>
std::string BodyField::as<std::string>() const;

}  // namespace outrider
