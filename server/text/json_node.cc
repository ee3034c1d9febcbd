#include "server/text/json_node.h"

#include <cmath>
#include <limits>

namespace outrider {

void JsonNode::read_file(const std::filesystem::path& file,
                         const std::function<void(const JsonNode&)>& read) {
  const JsonTape tape = read_json_tape(file);
  try {
    read(JsonNode(tape, 0));
  } catch (const Error& error) {
    fail(error.code(), file.string(), ": ", error.what());
  }
}

bool JsonNode::flag() const {
  check(kind() == JsonKind::kFlag, "must be true or false");
  return value().number != 0;
}

double JsonNode::number() const {
  check(kind() == JsonKind::kNumber, "must be a number");
  return value().number;
}

int32_t JsonNode::index() const {
  constexpr int32_t kLargest = std::numeric_limits<int32_t>::max() - 1;
  const double whole = std::floor(number());
  check(whole == number() && whole >= 0 && whole <= kLargest, "must be an integer from 0 to ",
        kLargest);
  return static_cast<int32_t>(whole);
}

std::string_view JsonNode::string() const {
  check(is_string(), "must be a string");
  return tape_->text(value().string);
}

JsonNode JsonNode::operator[](std::string_view wanted) const {
  if (!is_null()) {
    for (const JsonNode& member : members()) {
      if (member.key() == wanted) return member;
    }
  }
  return {*tape_, position_, (absent_keys_ + ".").append(wanted)};
}

std::vector<JsonNode> JsonNode::members() const {
  check(kind() == JsonKind::kObject, "must be an object");
  return children();
}

std::string_view JsonNode::key() const { return tape_->text(value().key); }

std::vector<JsonNode> JsonNode::elements() const {
  check(kind() == JsonKind::kArray, "must be a list");
  return children();
}

std::vector<JsonNode> JsonNode::children() const {
  std::vector<JsonNode> nodes;
  for (size_t child = position_ + 1; child < value().end; child = tape_->values[child].end) {
    nodes.push_back({*tape_, child});
  }
  return nodes;
}

// Only errors need a path, so it is found by walking down from the top.
std::string JsonNode::path() const {
  std::string steps;
  for (JsonNode node(*tape_, 0); node.position_ != position_;) {
    const std::vector<JsonNode> nodes = node.children();
    size_t i = 0;
    while (nodes[i].value().end <= position_) ++i;
    steps += node.kind() == JsonKind::kArray ? concat('[', i, ']') : concat('.', nodes[i].key());
    node = nodes[i];
  }
  return (steps + absent_keys_).erase(0, 1);
}

}  // namespace outrider
