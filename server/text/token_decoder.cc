#include "server/text/token_decoder.h"

#include <span>

#include "server/text/byte_level.h"
#include "server/text/pattern.h"
#include "server/text/sentencepiece.h"
#include "server/text/stage.h"

namespace outrider {
namespace {

TokenDecoder::Step replace_in_token(const JsonNode& node) {
  return [pattern = Pattern::read(node["pattern"]),
          content = std::string(node["content"].string())](std::string_view token, bool) {
    std::string result;
    pattern.partition(token, [&](std::string_view part, bool is_match) {
      result += is_match ? std::string_view(content) : part;
    });
    return result;
  };
}

// Hugging Face drops every space of the first token, not only the one that encoding put in front.
TokenDecoder::Step restore_spaces(const JsonNode& node) {
  return [metaspace = read_metaspace(node)](std::string_view token, bool is_first) {
    const bool drops = is_first && metaspace.prepend != Metaspace::Prepend::kNever;
    return replace_all(token, metaspace.replacement, drops ? "" : " ");
  };
}

std::string restore_byte(std::string_view token, bool /*is_first*/) {
  const std::optional<char> byte = byte_of_fallback(token);
  return byte ? std::string(1, *byte) : std::string(token);
}

int read_stripped_spaces(const JsonNode& strip) {
  if (strip["content"].string() != " ") strip["content"].reject_as_unsupported();
  strip["stop"].check(strip["stop"].index() == 0, "must be 0: a stream's end cannot be stripped");
  return strip["start"].index();
}

}  // namespace

TokenDecoder::TokenDecoder(const JsonNode& node) {
  const std::vector<JsonNode> steps = steps_of(node, "decoders");
  node.check(!steps.empty(), "must have a step");
  std::span<const JsonNode> rest = steps;
  const auto take = [&](std::string_view type) -> const JsonNode* {
    if (rest.empty() || rest.front()["type"].string() != type) return nullptr;
    const JsonNode* step = &rest.front();
    rest = rest.subspan(1);
    return step;
  };

  is_byte_level_ = take("ByteLevel") != nullptr;
  if (is_byte_level_) {
    steps_.emplace_back([](std::string_view token, bool) { return bytes_of_spelling(token); });
  } else {
    while (const JsonNode* step = take("Replace")) steps_.push_back(replace_in_token(*step));
    if (const JsonNode* step = take("Metaspace")) steps_.push_back(restore_spaces(*step));
    if (take("ByteFallback") != nullptr) steps_.emplace_back(restore_byte);
    if (const JsonNode* step = take("Metaspace")) steps_.push_back(restore_spaces(*step));
    if (take("Fuse") != nullptr) {
      if (const JsonNode* step = take("Strip")) stripped_spaces_ = read_stripped_spaces(*step);
    }
  }
  if (rest.empty()) return;
  const JsonNode type = rest.front()["type"];
  type.reject('"', type.string(), "\" is not supported here: a decoder is ByteLevel alone, or ",
              "Replace, Metaspace, ByteFallback, Fuse and then Strip");
}

std::string TokenDecoder::bytes(std::string_view spelling, bool is_first) const {
  std::string result(spelling);
  for (const Step& step : steps_) result = step(result, is_first);
  return result;
}

}  // namespace outrider
