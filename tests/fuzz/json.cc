// The input is the body of a request.

#include "server/json/parse.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/text.h"

namespace outrider {

void fuzz(std::string_view input) {
  const JsonTree tree = parse_json(input, "the body");
  for (const auto layout : {JsonTree::Layout::kCompact, JsonTree::Layout::kSpaced}) {
    const std::string text = tree.dump(layout);
    check_property(is_utf8(text), "what is written is UTF-8");
    const std::optional<JsonTree> again = try_parse_json(text);
    check_property(again == tree && again->dump(layout) == text, "what is written is read back");
  }
}

}  // namespace outrider
