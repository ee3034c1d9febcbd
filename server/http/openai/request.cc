#include "server/http/openai/request.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "server/http/openai/limits.h"
#include "server/http/openai/prompts.h"
#include "server/http/openai/unsupported.h"
#include "server/request/limits.h"

namespace outrider {
namespace {

constexpr int kDefaultTextTokens = 16;  // as in OpenAI's API and vLLM

std::vector<LogitBias> read_logit_bias(BodyField field) {
  const nlohmann::json& entries = field.json();
  field.check(entries.is_object(), "must be an object from token ids to numbers");
  field.check(entries.size() <= kMaxLogitBiases, "has ", entries.size(),
              " entries, and the limit is ", kMaxLogitBiases);
  std::vector<LogitBias> biases;
  for (const auto& entry : entries.items()) {
    const std::string& key = entry.key();
    TokenId token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    field.check(error == std::errc() && end == key.data() + key.size(), "has the key ",
                quote_excerpt(key), ", which is not a token id");
    biases.push_back({token, field.take(key).as<float>()});
  }
  return biases;
}

void read_sampling_fields(BodyField& body, GenerationRequest& request) {
  body.take("temperature").read(request.temperature);
  body.take("top_k").read(request.top_k);
  body.take("top_p").read(request.top_p);
  body.take("min_p").read(request.min_p);
  body.take("seed").read(request.seed);
  body.take("repetition_penalty").read(request.repetition_penalty);
  body.take("presence_penalty").read(request.presence_penalty);
  body.take("frequency_penalty").read(request.frequency_penalty);
  if (const BodyField bias = body.take("logit_bias")) request.logit_bias = read_logit_bias(bias);
}

std::vector<std::string> read_stop_strings(const BodyField& field) {
  field.check(field.json().is_string() || field.json().is_array(), "must be a string or a list");
  std::vector<std::string> stops;
  for (const BodyField& stop :
       field.json().is_string() ? std::vector{field} : field.elements(kMaxStopStrings)) {
    // Checked here too, so that the error's param names the entry.
    stop.check(stops.emplace_back(stop.as<std::string>()).size() <= kMaxStopStringBytes,
               "is longer than the limit of ", kMaxStopStringBytes, " bytes");
  }
  return stops;
}

void read_stopping_fields(BodyField& body, GenerationRequest& request) {
  body.take("max_tokens").read(request.max_tokens);
  body.take("max_completion_tokens").read(request.max_tokens);
  body.take("min_tokens").read(request.min_tokens);
  body.take("ignore_eos").read(request.ignore_eos);
  if (const BodyField stop = body.take("stop")) request.stop = read_stop_strings(stop);
  if (const BodyField ids = body.take("stop_token_ids")) {
    request.stop_token_ids = ids.integers(kMaxStopTokenIds);
  }
}

void read_speculation_fields(BodyField& body, GenerationRequest& request) {
  body.take("max_draft_tokens").read(request.max_draft_tokens);
  if (const BodyField field = body.take("prediction")) request.prediction = read_prediction(field);
}

std::vector<Prompt> read_text_fields(BodyField& body, GenerationRequest& request) {
  if (!body.json().contains("max_tokens")) request.max_tokens = kDefaultTextTokens;
  body.take("logprobs").read(request.logprobs);
  return read_text_prompts(body.take("prompt"));
}

std::optional<int> read_chat_logprobs(BodyField& body) {
  bool is_wanted = false;
  body.take("logprobs").read(is_wanted);
  const BodyField top = body.take("top_logprobs");
  const int alternatives = top ? top.integer_in(0, kMaxTopLogprobs) : 0;
  top.check(is_wanted || alternatives == 0, "needs logprobs to be true");
  return is_wanted ? std::optional(alternatives) : std::nullopt;
}

std::vector<Prompt> read_chat_fields(BodyField& body, GenerationRequest& request) {
  request.logprobs = read_chat_logprobs(body);
  if (const BodyField kwargs = body.take("chat_template_kwargs")) {
    kwargs.check(kwargs.json().is_object(), "must be an object");
    request.chat_template_kwargs = kwargs.json().dump();
  }
  body.take("continue_final_message").read(request.continue_final_message);
  body.take("add_generation_prompt").read(request.add_generation_prompt);
  return {read_messages(body.take("messages"))};
}

ReplyOptions read_reply_options(BodyField& body) {
  ReplyOptions options;
  body.take("request_id").read(options.request_id);
  body.take("stream").read(options.stream);
  body.take("return_token_ids").read(options.return_token_ids);
  body.take("return_speculation").read(options.return_speculation);
  if (BodyField stream = body.take("stream_options")) {
    stream.take("include_usage").read(options.include_usage);
    stream.take("continuous_usage_stats").read(options.continuous_usage_stats);
    refuse_unless_neutral(stream, "include_obfuscation", {false});
    stream.refuse_untaken();
  }
  return options;
}

int read_choices_per_prompt(const BodyField& field, size_t prompts, size_t body_bytes) {
  const int count = field ? field.integer_in(1, kMaxChoices) : 1;
  field.check(count * prompts <= kMaxChoices, "times the number of prompts passes the limit of ",
              kMaxChoices);
  field.check(count * body_bytes <= kMaxRepeatedBodyBytes,
              "times the size of the body passes the limit of ", kMaxRepeatedBodyBytes, " bytes");
  return count;
}

}  // namespace

CompletionRequest read_completion_request(CompletionKind kind, std::string_view text,
                                          const std::string& served_model) {
  const nlohmann::json root = parse_body(text);
  BodyField body(root);
  if (const BodyField model = body.take("model")) {
    require_model(model.as<std::string>(), served_model);
  }
  refuse_unsupported_options(body, kind);

  GenerationRequest shared;
  std::vector<Prompt> prompts = kind == CompletionKind::kChat ? read_chat_fields(body, shared)
                                                              : read_text_fields(body, shared);
  read_sampling_fields(body, shared);
  read_stopping_fields(body, shared);
  read_speculation_fields(body, shared);
  require(shared.prediction.empty() || prompts.size() == 1, "prediction needs a single prompt");

  CompletionRequest request{
      .reply = read_reply_options(body),
      .choices_per_prompt = read_choices_per_prompt(body.take("n"), prompts.size(), text.size())};
  body.refuse_untaken();
  request.reply.kind = kind;
  request.reply.logprobs = shared.logprobs;
  shared.request_id = request.reply.request_id;
  request.shared = std::move(shared);
  request.prompts = std::move(prompts);
  return request;
}

}  // namespace outrider
