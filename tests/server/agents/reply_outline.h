#pragma once

#include <string>
#include <string_view>

#include "server/reply/reply_parser.h"

// What the tests and the fuzzer of the reply parsers share.

namespace outrider {

// Ids 0 to 255 are bytes. Each marker of each format follows, as a special token.
const Tokenizer& marker_tokenizer();

// Pushes `step` bytes at a time, each into a content of its own, and joins those.
ReplyContent parse_in_pieces(const ReplySyntax& syntax, const Tokenizer* tokenizer,
                             std::string_view reply, size_t step);

// "reasoning|text", with each call in its place as «name arguments», and later reasoning as ‹…›.
std::string outline(const ReplyContent& content);

}  // namespace outrider
