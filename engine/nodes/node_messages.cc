#include "engine/nodes/node_messages.h"

namespace outrider {

template <class Wire>
void transfer(Wire& wire, NodeFact& fact) {
  auto& [name, value] = fact;
  wire(name, value);
}

template <class Wire>
void transfer(Wire& wire, Hello& value) {
  auto& [node, facts] = value;
  wire(node, facts);
}

template <class Wire>
void transfer(Wire& wire, RankEnded& value) {
  auto& [description] = value;
  wire(description);
}

template <class Wire>
void transfer(Wire& wire, Farewell& value) {
  auto& [failure] = value;
  wire(failure);
}

template <class Wire>
void transfer(Wire& wire, FilesChecked& value) {
  auto& [failure] = value;
  wire(failure);
}

std::string encode_from_node(FromNode message) { return encode(std::move(message)); }
std::string encode_to_node(const ToNode& message) { return encode(message); }
FromNode decode_from_node(std::string_view bytes) { return decode<FromNode>(bytes); }
ToNode decode_to_node(std::string_view bytes) { return decode<ToNode>(bytes); }

}  // namespace outrider
