#pragma once

// The conversation between node 0 and each other node:
//   Hello -> Begin, once all nodes have joined. The node then starts its ranks and opens their
//   links.
//   CheckFiles -> FilesChecked, once all ranks have loaded.
// Node 0 may send a Farewell at any time, and the node a RankEnded after Begin. Different builds
// must be able to tell each other so: the layouts of Hello and Farewell never change.

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "distributed/wire.h"

namespace outrider {

// One thing that all nodes must agree on.
struct NodeFact {
  std::string name;  // as an error names it
  std::string value;

  bool operator==(const NodeFact&) const = default;
};

struct Hello {
  int32_t node = 0;
  std::vector<NodeFact> facts;
};

struct RankEnded {
  std::string description;
};

struct Farewell {
  std::string failure;  // empty after a clean stop
};

struct Begin {};

struct CheckFiles {};

struct FilesChecked {
  std::string failure;  // empty, unless a model file has changed since the Hello
};

using FromNode = std::variant<Hello, RankEnded, FilesChecked>;
using ToNode = std::variant<Farewell, Begin, CheckFiles>;

std::string encode_from_node(FromNode message);
std::string encode_to_node(const ToNode& message);
FromNode decode_from_node(std::string_view bytes);
ToNode decode_to_node(std::string_view bytes);

}  // namespace outrider
