#include "server/text/normalizer.h"

#include <algorithm>

#include "server/text/pattern.h"
#include "server/text/stage.h"
#include "server/text/unicode.h"

namespace outrider {
namespace {

using Rewrite = Normalizer::Rewrite;

// Rewrites runs of ASCII apart from the other characters, so that origins stay exact there. A run's
// last character goes with what follows, which may be its accent.
Normalizer::Step unicode_step(const std::function<std::string(std::string_view)>& change) {
  return [change](std::string_view text, const Rewrite& rewrite) {
    while (!text.empty()) {
      const auto other = std::ranges::find_if_not(text, is_ascii);
      const auto ascii = static_cast<size_t>(other - text.begin());
      const size_t end = std::find_if(other, text.end(), is_ascii) - text.begin();
      const std::string_view part = text.substr(0, ascii > 1 ? ascii - 1 : end);
      rewrite(part, change(part));
      text.remove_prefix(part.size());
    }
  };
}

Normalizer::Step normal_form_step(NormalForm form) {
  return unicode_step([form](std::string_view text) { return to_normal_form(text, form); });
}

Normalizer::Step strip_step(bool left, bool right) {
  return [left, right](std::string_view text, const Rewrite& rewrite) {
    if (left) text = strip_leading_space(text);
    if (right) text = strip_trailing_space(text);
    rewrite(text, text);
  };
}

Normalizer::Step replace_step(const Pattern& pattern, std::string_view replacement) {
  return
      [pattern, content = std::string(replacement)](std::string_view text, const Rewrite& rewrite) {
        pattern.partition(text, [&](std::string_view part, bool is_match) {
          rewrite(part, is_match ? std::string_view(content) : part);
        });
      };
}

Normalizer::Step prepend_step(std::string_view content) {
  return [prefix = std::string(content)](std::string_view text, const Rewrite& rewrite) {
    rewrite(text.substr(0, 0), prefix);
    rewrite(text, text);
  };
}

Normalizer::Step read_step(const JsonNode& node) {
  const std::string_view type = node["type"].string();
  if (type == "NFC") return normal_form_step({.composed = true, .compatibility = false});
  if (type == "NFD") return normal_form_step({.composed = false, .compatibility = false});
  if (type == "NFKC") return normal_form_step({.composed = true, .compatibility = true});
  if (type == "NFKD") return normal_form_step({.composed = false, .compatibility = true});
  if (type == "Lowercase") {
    return unicode_step([](std::string_view text) { return to_lowercase(text); });
  }
  if (type == "Strip") return strip_step(node["strip_left"].flag(), node["strip_right"].flag());
  if (type == "Replace")
    return replace_step(Pattern::read(node["pattern"]), node["content"].string());
  if (type == "Prepend") return prepend_step(node["prepend"].string());
  node["type"].reject_as_unsupported();
}

// ASCII that keeps its length is traced byte for byte, and so is whatever a replacement leaves
// unchanged at its start. The rest is plain if any of the part was.
void append_traced(TracedView part, std::string_view replacement, bool is_first,
                   TracedText& result) {
  const bool one_to_one =
      part.text.size() == replacement.size() && std::ranges::all_of(part.text, is_ascii);
  const size_t traced =
      one_to_one ? replacement.size()
                 : std::ranges::mismatch(part.text, replacement).in2 - replacement.begin();
  result.text += replacement;
  result.origins.insert(result.origins.end(), part.origins.begin(), part.origins.begin() + traced);
  result.origins.resize(result.text.size(), {.plain = part.touches_plain(), .first = is_first});
}

TracedText apply_step(const Normalizer::Step& step, TracedView source) {
  TracedText result;
  if (source.text.empty()) return result;
  step(source.text, [&](std::string_view part, std::string_view replacement) {
    const bool is_first = part.data() == source.text.data() && source.origins.front().first;
    append_traced(source.narrow(part), replacement, is_first, result);
  });
  return result;
}

}  // namespace

Normalizer::Normalizer(const JsonNode& node) {
  for (const JsonNode& step : steps_of(node, "normalizers")) steps_.push_back(read_step(step));
}

TracedText Normalizer::apply(TracedView source) const {
  TracedText result{std::string(source.text), {source.origins.begin(), source.origins.end()}};
  for (const Step& step : steps_) result = apply_step(step, result.view());
  return result;
}

std::string Normalizer::apply(std::string_view text) const {
  const std::vector<ByteOrigin> origins(text.size());
  return apply(TracedView{text, origins}).text;
}

}  // namespace outrider
