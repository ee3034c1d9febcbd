// The input is a Jinja template, a zero byte, and then a client's variables as a JSON object.

#include "server/chat/jinja/json_reader.h"
#include "server/chat/jinja/parser.h"
#include "server/chat/jinja/renderer.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/text.h"

namespace outrider {
namespace {

// The tokenizer relies on these, to keep a client's special tokens as text.
void check_marks(const jinja::MarkedText& output) {
  size_t earliest = 0;
  for (const auto [begin, end] : output.client_ranges()) {
    check_property(earliest <= begin && begin < end && end <= output.view().size(),
                   "the client's ranges are sorted, apart, not empty and inside the text");
    check_property(is_utf8(output.view().substr(begin, end - begin)), "no range cuts a character");
    earliest = end + 1;
  }
}

}  // namespace

void fuzz(std::string_view input) {
  const auto [source, json] = split_at_zero(input);
  const jinja::Statements statements = jinja::parse_template(source);
  const jinja::Value variables = jinja::read_client_json(json.empty() ? "{}" : json, "variables");
  require(variables.is(jinja::Value::Kind::kDict), "the variables are not an object");
  const jinja::MarkedText output = jinja::render_template(statements, variables.dict());
  check_property(is_utf8(output.view()), "the output is UTF-8");
  check_marks(output);
}

}  // namespace outrider
