// reply_driver MODEL_FOLDER: lets the Python tests run chats through many templates, without a
// model. Reads a JSON list of cases from standard input, and writes a list with one answer for
// each.
//
// A case is {template, request, reply}: a file, the body of a chat completion, and the ids that the
// model is to have written. Its answer is {error}, or {tool_call_parser, prompt, readings}, with
// one reading of the reply for each of several ways to group its tokens into steps.

#include <iostream>
#include <iterator>
#include <random>

#include "server/http/openai/completions.h"
#include "server/json/parse.h"
#include "server/request/prepare.h"
#include "server/request/reply_builder.h"

namespace outrider {
namespace {

JsonTree read_reply(ReplyBuilder builder, std::span<const TokenId> tokens, size_t longest_step) {
  std::mt19937 random(longest_step);
  ReplyContent content;
  for (bool is_last = false; !is_last;) {
    const auto step = tokens.first(std::min(tokens.size(), 1 + random() % longest_step));
    tokens = tokens.subspan(step.size());
    Output output{.tokens = std::vector(step.begin(), step.end())};
    if (tokens.empty()) output.finish = FinishReason::kStop;
    const ReplyChunk chunk = builder.push(std::move(output));
    content.append(chunk);
    is_last = chunk.is_last();
  }
  JsonList calls;
  for (const ToolCall& call : content.tool_calls) {
    calls.emplace_back(
        JsonObject{{"name", call.name}, {"arguments", JsonTree::Text{call.arguments}}});
  }
  return JsonObject{{"reasoning", content.reasoning}, {"content", content.text}, {"calls", calls}};
}

JsonTree answer(JsonField asked, const char* folder, ServedModel& model) {
  model.chat_template = ChatTemplate::from_file(asked.take("template").as<std::string>(), folder);
  JsonField body = asked.take("request");
  const PreparedRequest prepared =
      prepare_request(read_chat_completion(body, model).request, model);
  const Request& request = prepared.prompts.front();
  const std::vector<TokenId> reply = asked.take("reply").integers(kMaxJsonValues);
  JsonList readings;
  for (const size_t longest_step : {1, 2, 5, 17, 100000}) {
    readings.push_back(read_reply(ReplyBuilder(request, {}, model.tokenizer.get(), prepared.syntax),
                                  reply, longest_step));
  }
  const ToolFormat* format = model.chat_template->format().tools;
  return JsonObject{{"tool_call_parser", format != nullptr ? format->names[0] : ""},
                    {"prompt", JsonList(request.prompt.begin(), request.prompt.end())},
                    {"readings", readings}};
}

JsonTree answer_all(const JsonTree& cases, const char* folder) {
  ServedModel model{
      .tokenizer = std::make_unique<Tokenizer>(std::filesystem::path(folder) / "tokenizer.json")};
  model.config = {.vocab_size = model.tokenizer->size(), .max_model_len = 1 << 20};
  JsonList answers;
  for (const JsonTree& asked : cases.list()) {
    try {
      answers.push_back(answer(JsonField(asked), folder, model));
    } catch (const Error& error) {
      answers.emplace_back(JsonObject{{"error", error.what()}});
    }
  }
  return answers;
}

}  // namespace
}  // namespace outrider

int main(int /*argc*/, char** argv) {
  const std::string input(std::istreambuf_iterator<char>(std::cin), {});
  std::cout << outrider::answer_all(outrider::parse_json(input, "the input"), argv[1]).dump();
}
