// chat_driver [MODEL_FOLDER]: lets the Python tests call the template code.
// Reads a JSON list of cases from standard input, and writes a list with one answer for each.
//
// Without a folder, a case is {template, variables}, the latter as JSON text. Its answer is
// {text, client}, the latter being the marked byte ranges. With a folder, a case is {messages,
// kwargs, add_generation_prompt, continue_final_message}, and its answer is {ids}.
// A refusal is {load_error} or {error}.

#include <iostream>
#include <nlohmann/json.hpp>

#include "server/chat/chat_template.h"
#include "server/chat/jinja/json_reader.h"
#include "server/chat/jinja/parser.h"
#include "server/chat/jinja/renderer.h"

namespace outrider {
namespace {

using nlohmann::json;

// Our own faults are no refusal: they end the program.
template <class Body>
json or_refusal(const char* key, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidArgument) throw;
    return {{key, error.what()}};
  }
}

json render(const jinja::Statements& statements, const std::string& variables) {
  const jinja::Value given = jinja::read_client_json(variables, "variables");
  const jinja::MarkedText text = jinja::render_template(statements, given.dict());
  std::vector<std::pair<size_t, size_t>> client;
  for (const ByteRange& range : text.client_ranges()) client.emplace_back(range.begin, range.end);
  return {{"text", text.view()}, {"client", client}};
}

json answer_template(const json& request) {
  const jinja::Statements statements =
      jinja::parse_template(request["template"].get<std::string>());
  return or_refusal("error", [&] { return render(statements, request["variables"]); });
}

json answer_chat(const json& request, const char* folder, const Tokenizer& tokenizer) {
  const std::optional<ChatTemplate> chat_template = ChatTemplate::of_model(folder);
  require(chat_template.has_value(), "no template");
  Chat chat;
  for (const json& message : request["messages"])
    chat.push_back({message["role"], message["content"]});
  const ChatOptions options{.kwargs_json = request["kwargs"].get_ref<const std::string&>(),
                            .add_generation_prompt = request["add_generation_prompt"],
                            .continue_final_message = request["continue_final_message"]};
  return or_refusal("error", [&] {
    return json{{"ids", chat_template->encode(chat, options, tokenizer).tokens}};
  });
}

json answer_all(const json& requests, const char* folder) {
  std::optional<Tokenizer> tokenizer;
  if (folder != nullptr) tokenizer.emplace(std::filesystem::path(folder) / "tokenizer.json");
  json answers = json::array();
  for (const json& request : requests) {
    answers.push_back(or_refusal("load_error", [&] {
      return tokenizer ? answer_chat(request, folder, *tokenizer) : answer_template(request);
    }));
  }
  return answers;
}

}  // namespace
}  // namespace outrider

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  std::cout << outrider::answer_all(nlohmann::json::parse(std::cin), argc > 1 ? argv[1] : nullptr);
}
