#pragma once

#include <mutex>
#include <set>
#include <string>

#include "server/json/field.h"

namespace outrider {

// Decides on the fields of requests that no reader knows. Clients add fields faster than servers
// learn them, so unless it is strict, it logs each name once. Any thread may call it.
class UnknownFields {
 public:
  explicit UnknownFields(bool is_strict = false) : is_strict_(is_strict) {}

  void note(const JsonField& field);

 private:
  const bool is_strict_;
  std::mutex mutex_;
  std::set<std::string> logged_;
};

}  // namespace outrider
