#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "core/portable.h"

namespace outrider {

// Token ids by spelling.
class Vocabulary {
 public:
  void insert(const std::string& spelling, TokenId id) { ids_.insert_or_assign(spelling, id); }

  std::optional<TokenId> find(std::string_view spelling) const {
    const auto entry = ids_.find(spelling);
    return entry == ids_.end() ? std::nullopt : std::optional(entry->second);
  }

  int size() const { return static_cast<int>(ids_.size()); }

  // Pairs of spelling and id, in no order.
  auto begin() const { return ids_.begin(); }
  auto end() const { return ids_.end(); }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, TokenId, Hash, std::equal_to<>> ids_;
};

}  // namespace outrider
