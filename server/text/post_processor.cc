#include "server/text/post_processor.h"

#include <optional>

#include "server/text/stage.h"

namespace outrider {
namespace {

PostProcessor read_template(const JsonNode& node, int id_limit) {
  PostProcessor result;
  int texts = 0;
  const JsonNode pieces = node["single"];
  for (const JsonNode& piece : pieces.elements()) {
    if (const JsonNode text = piece["Sequence"]; !text.is_null()) {
      if (text["id"].string() != "A") text["id"].reject_as_unsupported();
      ++texts;
      continue;
    }
    const JsonNode ids = node["special_tokens"][piece["SpecialToken"]["id"].string()]["ids"];
    for (const JsonNode& id : ids.elements()) {
      id.check(id.index() < id_limit, "is not in the vocabulary");
      (texts == 0 ? result.before : result.after).push_back(id.index());
    }
  }
  pieces.check(texts == 1, "must hold the text exactly once");
  return result;
}

}  // namespace

PostProcessor read_post_processor(const JsonNode& node, int id_limit) {
  std::optional<PostProcessor> result;
  for (const JsonNode& step : steps_of(node, "processors")) {
    const JsonNode type = step["type"];
    if (type.string() == "ByteLevel") continue;  // it changes only offsets, which we do not report
    if (type.string() != "TemplateProcessing") type.reject_as_unsupported();
    step.check(!result, "is a second template, which is not supported");
    result = read_template(step, id_limit);
  }
  return result.value_or(PostProcessor{});
}

}  // namespace outrider
