#include "server/http/openai/tokens.h"

#include "server/http/api/fields.h"
#include "server/http/openai/messages.h"
#include "server/request/limits.h"
#include "server/request/prompt_tokens.h"

namespace outrider {
namespace {

std::vector<TokenId> tokens_asked_for(JsonField& body, const ServedModel& model) {
  GenerationRequest request = read_common_fields(body, model);
  if (body.json()["messages"].is_null()) {
    bool add_special_tokens = true;
    body.take("add_special_tokens").read(add_special_tokens);
    return tokenize(body.take("prompt").as<std::string>(), add_special_tokens, model, "prompt");
  }
  read_chat_prompt(body, request);
  body.refuse_unless("prompt", {});
  body.refuse_unless("add_special_tokens", {false});
  body.ignore({"response_format"});  // the prompt does not show it
  return tokens_of_prompt(request, model);
}

}  // namespace

ApiCall answer_tokenize(JsonField& body, const ServedModel& model) {
  bool with_spellings = false;
  body.take("return_token_strs").read(with_spellings);
  const std::vector<TokenId> tokens = tokens_asked_for(body, model);
  JsonListWriter ids;
  JsonListWriter spellings;
  for (const TokenId token : tokens) {
    ids.add(token);
    if (with_spellings) spellings.add(model.tokenizer->spelling(token));
  }
  JsonTree answer =
      JsonObject{{"count", uint64_t{tokens.size()}}, {"max_model_len", model.config.max_model_len}};
  answer.set("tokens", ids.finish()).set("token_strs", nullptr);
  if (with_spellings) answer.set("token_strs", spellings.finish());
  return {.answer = std::move(answer)};
}

ApiCall answer_detokenize(JsonField& body, const ServedModel& model) {
  if (const JsonField name = body.take("model")) require_model(name.as<std::string>(), model.name);
  const std::vector<TokenId> tokens = body.take("tokens").integers(kMaxDetokenizeIds);
  return {.answer = JsonTree(JsonObject{{"prompt", detokenize(tokens, model, "tokens")}})};
}

}  // namespace outrider
