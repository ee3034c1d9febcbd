#include "server/http/openai/completions.h"

#include "server/http/api/fields.h"
#include "server/http/api/limits.h"
#include "server/http/openai/choices_format.h"
#include "server/http/openai/messages.h"
#include "server/json/parse.h"
#include "server/request/prepare.h"

namespace outrider {
namespace {

constexpr int kDefaultTextTokens = 16;  // as in OpenAI's API and vLLM

Prompt read_text_prompt(const JsonField& prompt) {
  if (prompt.json().is_string()) return prompt.as<std::string>();
  prompt.check(prompt.json().is_list(), "must be a string or a list of token ids");
  return prompt.integers(kMaxJsonValues);
}

// A string or a list of token ids, or a list of either.
std::vector<Prompt> read_text_prompts(const JsonField& prompt) {
  const JsonList& entries = prompt.json().list();
  if (entries.empty() || entries.front().is_number()) return {read_text_prompt(prompt)};
  std::vector<Prompt> prompts;
  for (const JsonField& entry : prompt.elements(kMaxChoices)) {
    prompts.push_back(read_text_prompt(entry));
  }
  return prompts;
}

std::string read_prediction(JsonField prediction) {
  prediction.take("type").one_of({"content"});
  std::string text = read_text(prediction.take("content"), {"text"}, "");
  prediction.finish();
  return text;
}

void read_response_format(JsonField format, GenerationRequest& request) {
  using enum StructuredOutput::Kind;
  const std::string type =
      format.take("type").one_of({"text", "json_object", "json_schema", "structural_tag"});
  if (type == "structural_tag") {
    return set_structured_output(format, {kStructuralTag, format.object_text()}, request);
  }
  if (type == "json_object") set_structured_output(format, {kJsonObject}, request);
  if (type == "json_schema") {
    JsonField wrapper = format.take("json_schema");
    set_json_schema(wrapper.take("schema"), request);
    wrapper.ignore({"name", "description", "strict"});  // a schema is always enforced
    wrapper.finish();
  }
  format.finish();
}

std::optional<int> read_chat_logprobs(JsonField& body) {
  bool is_wanted = false;
  body.take("logprobs").read(is_wanted);
  const JsonField top = body.take("top_logprobs");
  const int alternatives = top ? top.integer_in(0, kMaxTopLogprobs) : 0;
  top.check(is_wanted || alternatives == 0, "needs logprobs to be true");
  return is_wanted ? std::optional(alternatives) : std::nullopt;
}

void read_reply_options(JsonField& body, const ReplyDefaults& defaults, ChoicesOptions& options) {
  options.names_tokens_by_id = defaults.names_tokens_by_id;
  body.take("stream").read(options.stream);
  body.take("return_token_ids").read(options.return_token_ids);
  body.take("return_tokens_as_token_ids").read(options.names_tokens_by_id);
  body.take("return_speculation").read(options.return_speculation);
  if (const JsonField scores = body.take("prompt_logprobs")) {
    options.prompt_logprobs = scores.integer_in(0, kMaxTopLogprobs);
  }
  if (JsonField stream = body.take("stream_options")) {
    stream.take("include_usage").read(options.include_usage);
    stream.take("continuous_usage_stats").read(options.continuous_usage_stats);
    stream.refuse_unless("include_obfuscation", {false});
    stream.finish();
  }
  if (defaults.includes_usage) options.include_usage = options.continuous_usage_stats = true;
}

void refuse_missing_options(JsonField& body, bool is_chat) {
  body.refuse_unless("functions", {JsonList{}});
  body.refuse_unless("function_call", {"none", "auto"});
  body.refuse_unless("modalities", {JsonList{"text"}});
  body.refuse_unless("suffix", {""});
  body.refuse_unless("best_of", {1});
  body.refuse_unless("verbosity", {"medium"});
  body.refuse_unless("add_special_tokens", {!is_chat});
  for (const char* key : {"audio", "web_search_options", is_chat ? "prompt" : "messages"}) {
    body.refuse_unless(key, {});
  }
}

// The fields that both routes have. The request's prompts and logprobs must have been read.
ApiCall finish_call(JsonField& body, GenerationRequest request, ChoicesOptions options,
                    const ServedModel& model) {
  refuse_missing_options(body, options.is_chat);
  body.take("max_tokens").read(request.max_tokens);
  body.take("max_completion_tokens").read(request.max_tokens);
  request.stop = read_stop_strings(body.take("stop"));
  if (const JsonField field = body.take("prediction")) request.prediction = read_prediction(field);
  if (const JsonField field = body.take("response_format")) read_response_format(field, request);
  if (const JsonField count = body.take("n")) {
    request.choices = count.integer_in(1, kMaxChoices);
    count.check(request.replies() <= kMaxChoices,
                "times the number of prompts passes the limit of ", kMaxChoices);
  }
  if (const JsonField ids = body.take("logprob_token_ids")) {
    request.logprob_token_ids = ids.integers(kMaxTopLogprobs);
    ids.check(!options.echo || options.is_chat || request.logprob_token_ids.empty(),
              "cannot be combined with echo");
  }
  read_reply_options(body, model.reply_defaults, options);
  if (request.logprobs) options.logprobs = request.alternatives();
  options.lists_chosen_token = !request.logprob_token_ids.empty();
  request.prompt_logprobs = options.prompt_logprobs;
  // The engine takes max_tokens 0 only from a request that scores its prompt.
  const bool echoes_prompt = options.echo && !options.is_chat;
  if (echoes_prompt && (request.logprobs || request.max_tokens == 0)) {
    request.prompt_logprobs =
        std::max(request.logprobs.value_or(0), options.prompt_logprobs.value_or(0));
  }
  const size_t repeated_bytes = options.echo ? text_bytes(request) * request.choices : 0;
  auto format = std::make_unique<ChoicesFormat>(options, request, model);
  return {.request = std::move(request),
          .stream = options.stream,
          .echoes_prompts = options.echo || (options.return_token_ids && !options.is_chat),
          .repeated_bytes = repeated_bytes,
          .format = std::move(format)};
}

}  // namespace

ApiCall read_text_completion(JsonField& body, const ServedModel& model) {
  GenerationRequest request = read_common_fields(body, model);
  request.prompts = read_text_prompts(body.take("prompt"));
  if (body.json().find("max_tokens") == nullptr) request.max_tokens = kDefaultTextTokens;
  body.take("logprobs").read(request.logprobs);
  body.refuse_unless("tools", {JsonList{}});
  body.refuse_unless("tool_choice", {"none", "auto"});
  body.ignore({"parallel_tool_calls"});
  ChoicesOptions options;
  body.take("echo").read(options.echo);
  return finish_call(body, std::move(request), options, model);
}

ApiCall read_chat_completion(JsonField& body, const ServedModel& model) {
  GenerationRequest request = read_common_fields(body, model);
  read_chat_prompt(body, request);
  request.logprobs = read_chat_logprobs(body);
  ChoicesOptions options{.is_chat = true};
  body.take("echo").read(options.echo);
  body.take("include_reasoning").read(options.include_reasoning);
  return finish_call(body, std::move(request), options, model);
}

}  // namespace outrider
