#include "server/http/api/unknown_fields.h"

#include <spdlog/spdlog.h>

#include <cctype>

namespace outrider {
namespace {

constexpr size_t kMaxLoggedNames = 256;

}  // namespace

void UnknownFields::note(const JsonField& field) {
  field.check(!is_strict_, "is not supported");
  std::string name = field.path();
  std::erase_if(name, [](unsigned char c) { return std::isdigit(c) != 0; });  // a list's indices
  std::ranges::replace_if(
      name, [](char c) { return c < ' ' || c > '~'; }, '?');
  const std::lock_guard lock(mutex_);
  if (logged_.size() < kMaxLoggedNames && logged_.insert(name).second) {
    spdlog::warn("ignoring the unknown request field {}; strict_requests would refuse it",
                 quote_excerpt(name));
  }
}

}  // namespace outrider
