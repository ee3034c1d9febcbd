#include "server/chat/jinja/json_reader.h"

#include "server/json/parse.h"

namespace outrider::jinja {

Value client_value(const JsonTree& json) {
  if (json.is_null()) return nullptr;
  if (json.is_flag()) return json.flag();
  if (json.kind() == JsonTree::Kind::kInteger) return json.integer();
  if (json.is_number()) return json.number();
  if (json.is_string()) return MarkedText::from_client(json.string());
  if (json.is_list()) {
    List list;
    for (const JsonTree& item : json.list()) list.items.push_back(client_value(item));
    return list;
  }
  Dict dict;
  for (const auto& [key, value] : json.members()) {
    dict.set(MarkedText::from_client(key), client_value(value));
  }
  return dict;
}

Value read_client_json(std::string_view json, std::string_view what) {
  return client_value(parse_json(json, what));
}

}  // namespace outrider::jinja
