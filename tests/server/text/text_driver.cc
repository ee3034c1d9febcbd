// text_driver TOKENIZER_JSON|FOLDER: lets the Python tests call the tokenizer.
// Reads a JSON list from standard input, and writes a list with one answer for each entry:
// a string gives its ids without and with special tokens; a list of ids gives its text with and
// without them; {"text", "plain"} gives the ids with those byte ranges plain; {"prompt", "reply"}
// gives the pieces in which the reply streams. An Error goes to standard error, with exit status 1.

#include <iostream>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "server/text/detokenizer.h"
#include "server/text/tokenizer.h"

namespace {

using nlohmann::json;

using Ids = std::vector<outrider::TokenId>;

Ids encode_with_plain(const outrider::Tokenizer& tokenizer, const json& request) {
  std::vector<outrider::ByteRange> plain;
  for (const json& range : request["plain"]) plain.push_back({range[0], range[1]});
  return tokenizer.encode(request["text"].get<std::string>(), false, plain);
}

json stream_reply(const outrider::Tokenizer& tokenizer, const json& request) {
  outrider::Detokenizer detokenizer(tokenizer, true, request["prompt"].get<Ids>());
  json pieces = json::array();
  for (const json& id : request["reply"]) pieces.push_back(detokenizer.push(id));
  pieces.push_back(detokenizer.flush());
  return pieces;
}

json answer(const outrider::Tokenizer& tokenizer, const json& request) {
  if (request.contains("plain")) return encode_with_plain(tokenizer, request);
  if (request.contains("reply")) return stream_reply(tokenizer, request);
  if (request.is_string()) {
    const auto& text = request.get_ref<const std::string&>();
    return json::array({tokenizer.encode(text, false), tokenizer.encode(text, true)});
  }
  const auto ids = request.get<Ids>();
  return json::array({tokenizer.decode(ids, false), tokenizer.decode(ids, true)});
}

}  // namespace

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  try {
    outrider::require(argc == 2, "usage: text_driver TOKENIZER_JSON|FOLDER");
    using outrider::Tokenizer;
    const Tokenizer tokenizer =
        std::filesystem::is_directory(argv[1]) ? Tokenizer::of_model(argv[1]) : Tokenizer(argv[1]);
    json answers = json::array();
    for (const json& request : json::parse(std::cin)) answers.push_back(answer(tokenizer, request));
    std::cout << answers;
  } catch (const outrider::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
