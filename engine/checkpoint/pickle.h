#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace outrider {

// A value that a pickle describes. Calls are only written down, never made.
struct PickleValue {
  enum class Kind : uint8_t { kNone, kInteger, kText, kTuple, kDict, kGlobal, kCall, kPersistent };

  Kind kind = Kind::kNone;
  int64_t integer = 0;    // booleans are 0 and 1
  std::string_view text;  // also the global that a kGlobal names or a kCall calls, as "module.name"
  // Indices of other values, which may form cycles: a tuple's items, a dict's keys and values in
  // turn, a call's arguments, or the parts of a persistent id.
  std::vector<uint32_t> items;
};

struct Pickle {
  std::vector<PickleValue> values;
  uint32_t root = 0;
};

// Knows the opcodes of a state dict, collections.OrderedDict (a kDict), and the `globals` given.
// Anything else is refused by name. Time and memory are bounded whatever the bytes. The result
// points into `bytes` and into the text of the globals.
Pickle parse_pickle(std::string_view bytes, const std::vector<std::string_view>& globals,
                    const std::string& file);

}  // namespace outrider
