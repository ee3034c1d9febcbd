#include "server/text/normalizer.h"

#include "server/text/pattern.h"
#include "server/text/stage.h"
#include "server/text/unicode.h"

namespace outrider {
namespace {

Normalizer::Step normal_form_step(NormalForm form) {
  return [form](std::string_view text) { return to_normal_form(text, form); };
}

Normalizer::Step strip_step(bool left, bool right) {
  return [left, right](std::string_view text) {
    if (left) text = strip_leading_space(text);
    if (right) text = strip_trailing_space(text);
    return std::string(text);
  };
}

Normalizer::Step replace_step(const Pattern& pattern, std::string_view replacement) {
  return [pattern, content = std::string(replacement)](std::string_view text) {
    std::string result;
    pattern.partition(text, [&](std::string_view part, bool is_match) {
      result += is_match ? std::string_view(content) : part;
    });
    return result;
  };
}

Normalizer::Step prepend_step(std::string_view content) {
  return [prefix = std::string(content)](std::string_view text) {
    return text.empty() ? "" : prefix + std::string(text);
  };
}

Normalizer::Step read_step(const JsonNode& node) {
  const std::string_view type = node["type"].string();
  if (type == "NFC") return normal_form_step({.composed = true, .compatibility = false});
  if (type == "NFD") return normal_form_step({.composed = false, .compatibility = false});
  if (type == "NFKC") return normal_form_step({.composed = true, .compatibility = true});
  if (type == "NFKD") return normal_form_step({.composed = false, .compatibility = true});
  if (type == "Lowercase") return [](std::string_view text) { return to_lowercase(text); };
  if (type == "Strip") return strip_step(node["strip_left"].flag(), node["strip_right"].flag());
  if (type == "Replace")
    return replace_step(Pattern::read(node["pattern"]), node["content"].string());
  if (type == "Prepend") return prepend_step(node["prepend"].string());
  node["type"].reject_as_unsupported();
}

}  // namespace

Normalizer::Normalizer(const JsonNode& node) {
  for (const JsonNode& step : steps_of(node, "normalizers")) steps_.push_back(read_step(step));
}

std::string Normalizer::apply(std::string_view text) const {
  std::string result(text);
  for (const Step& step : steps_) result = step(result);
  return result;
}

}  // namespace outrider
