#include "server/request/prepare.h"

#include <algorithm>
#include <random>

#include "server/request/limits.h"
#include "server/request/tool_offer.h"

namespace outrider {
namespace {

size_t chat_bytes(const Chat& chat) {
  size_t bytes = 0;
  for (const ChatMessage& message : chat) {
    bytes += message.role.size() + message.content.size() + message.name.size() +
             message.reasoning.size() + message.tool_call_id.size();
    for (const ToolCall& call : message.tool_calls) {
      bytes += call.id.size() + call.name.size() + call.arguments.size();
    }
  }
  return bytes;
}

std::vector<TokenId> chat_tokens(const Chat& chat, const GenerationRequest& request,
                                 const ServedModel& model, ReplySyntax& syntax) {
  const Tokenizer& tokenizer = tokenizer_for("chat", model);
  require(model.supports_chat(), "chat is not supported: ", model.no_chat_because);
  require_at_most("messages", chat.size(), kMaxChatMessages, "entries");
  require_at_most("messages", chat_bytes(chat), kMaxTextBytes, "bytes");
  require_at_most("chat_template_kwargs", request.chat_template_kwargs.size(), kMaxChatKwargsBytes,
                  "bytes");
  const ChatTemplate& chat_template = *model.chat_template;
  offer_tools(request, chat_template.format(), syntax);
  ChatOptions options{.kwargs_json = request.chat_template_kwargs,
                      .add_generation_prompt = request.starts_turn(),
                      .continue_final_message = request.continue_final_message,
                      .reasoning_effort = request.reasoning_effort,
                      .folds_system_messages = request.folds_system_messages};
  if (syntax.tools) options.tools = *syntax.tools;
  ChatPrompt prompt = chat_template.encode(chat, options, tokenizer);
  syntax.begins_text = options.add_generation_prompt;
  syntax.reasoning = chat_template.format().reasoning;
  syntax.reasoning_start = prompt.reasoning_start;
  syntax.reasoning_budget = request.reasoning_budget;
  return std::move(prompt.tokens);
}

std::vector<TokenId> prompt_tokens(const Prompt& prompt, const std::string& field,
                                   const GenerationRequest& request, const ServedModel& model,
                                   ReplySyntax& syntax) {
  if (const auto* text = std::get_if<std::string>(&prompt)) {
    return tokenize(*text, /*add_special_tokens=*/true, model, field);
  }
  if (const auto* chat = std::get_if<Chat>(&prompt)) {
    return chat_tokens(*chat, request, model, syntax);
  }
  return std::get<std::vector<TokenId>>(prompt);
}

// The engine checks these too, but cannot tell which of the prompts is at fault. The words on a
// long prompt are those that the clients of OpenAI and Anthropic look for.
void check_prompt(const std::vector<TokenId>& tokens, const std::string& field, bool wants_reply,
                  const EngineConfig& config) {
  require(!tokens.empty(), field, ": it has no tokens");
  const int most = config.max_model_len - (wants_reply ? 1 : 0);
  if (std::ssize(tokens) > most) {
    const std::string message =
        concat(field, " is too long: ", tokens.size(), " tokens > ", most,
               " maximum. This model's maximum context length is ", config.max_model_len,
               " tokens (max_model_len), the reply included");
    throw RequestError({ErrorCode::kInvalidArgument, message}, field, "context_length_exceeded");
  }
  for (const TokenId token : tokens) {
    require(token >= 0 && token < config.vocab_size, field, ": token id ", token,
            " is outside the vocabulary of ", config.vocab_size);
  }
}

// Such a request would get a 429 from an idle server, and be sent again for ever.
void check_reply_count(const GenerationRequest& request, const EngineConfig& config) {
  const int most = config.max_num_seqs + config.max_num_queued_reqs;
  require(request.replies() == 1 || request.replies() <= most, request.choices > 1 ? "n" : "prompt",
          " asks for ", request.replies(), " replies, and this server takes ", most,
          " at once (max_num_seqs and max_num_queued_reqs)");
}

void check_stop_strings(const std::vector<std::string>& stops, const ServedModel& model) {
  if (stops.empty()) return;
  tokenizer_for("stop", model);
  require_at_most("stop", stops.size(), kMaxStopStrings, "strings");
  for (const std::string& stop : stops) {
    require(!stop.empty(), "stop holds an empty string");
    require_at_most("a string in stop", stop.size(), kMaxStopStringBytes, "bytes");
  }
}

// Below 2^53, so that it survives clients whose numbers are doubles.
uint64_t random_seed() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>(0, (uint64_t{1} << 53) - 1)(entropy);
}

std::vector<TokenId> stop_tokens(const GenerationRequest& request, const ModelDefaults& defaults) {
  std::vector<TokenId> ids = request.stop_token_ids;
  if (!request.ignore_eos) {
    ids.insert(ids.end(), defaults.eos_token_ids.begin(), defaults.eos_token_ids.end());
  }
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  return ids;
}

SamplingParams sampling_params(const GenerationRequest& request, const ServedModel& model) {
  const SamplingParams& unset = model.defaults.sampling;
  SamplingParams params{
      .temperature = request.temperature.value_or(unset.temperature),
      .top_k = request.top_k.value_or(unset.top_k),
      .top_p = request.top_p.value_or(unset.top_p),
      .min_p = request.min_p.value_or(unset.min_p),
      .repetition_penalty = request.repetition_penalty.value_or(unset.repetition_penalty),
      .presence_penalty = request.presence_penalty.value_or(unset.presence_penalty),
      .frequency_penalty = request.frequency_penalty.value_or(unset.frequency_penalty),
      .seed = request.seed ? *request.seed : random_seed(),
      .logit_bias = request.logit_bias,
      .min_tokens = request.min_tokens,
      .stop_token_ids = stop_tokens(request, model.defaults),
      .logprobs = request.logprobs,
  };
  if (params.top_p == 0) {  // the best token alone
    params.top_p = 1;
    params.top_k = 1;
  }
  const float penalty = params.repetition_penalty;
  require(penalty >= kMinRepetitionPenalty && penalty <= kMaxRepetitionPenalty,
          "repetition_penalty must be from ", kMinRepetitionPenalty, " to ", kMaxRepetitionPenalty,
          ", not ", penalty);
  require(params.min_tokens <= 0 || std::ssize(params.stop_token_ids) != model.config.vocab_size,
          "min_tokens bars every token, since all are stop tokens");
  return params;
}

}  // namespace

size_t text_bytes(const GenerationRequest& request) {
  constexpr size_t kTemplateBytesPerEntry = 64;  // about what a template writes round a message
  size_t bytes = request.prediction.size() + request.chat_template_kwargs.size() +
                 request.stop_token_ids.size() * sizeof(TokenId) + tool_bytes(request.tools) +
                 request.tools.size() * kTemplateBytesPerEntry;
  if (request.structured_output) bytes += request.structured_output->bytes();
  for (const Prompt& prompt : request.prompts) {
    if (const auto* text = std::get_if<std::string>(&prompt)) bytes += text->size();
    if (const auto* chat = std::get_if<Chat>(&prompt)) {
      bytes += chat_bytes(*chat) + chat->size() * kTemplateBytesPerEntry;
    }
  }
  return bytes;
}

PreparedRequest prepare_request(const GenerationRequest& request, const ServedModel& model) {
  require(!request.prompts.empty(), "the request needs prompt or tokens, or a chat");
  require_at_most("request_id", request.request_id.size(), kMaxRequestIdBytes, "bytes");
  require(request.prediction.empty() || request.prompts.size() == 1,
          "prediction needs a single prompt");
  check_reply_count(request, model.config);
  check_stop_strings(request.stop, model);
  PreparedRequest prepared;
  for (const Prompt& prompt : request.prompts) {
    const std::string field =
        request.prompts.size() > 1 ? concat("prompt[", prepared.prompts.size(), ']') : "prompt";
    Request made{.prompt = prompt_tokens(prompt, field, request, model, prepared.syntax),
                 .sampling = sampling_params(request, model),
                 .max_tokens = request.max_tokens,
                 .max_draft_tokens = request.max_draft_tokens,
                 .prompt_logprobs = request.prompt_logprobs,
                 .priority = request.priority,
                 .cache_salt = request.cache_salt};
    check_prompt(made.prompt, field, /*wants_reply=*/request.max_tokens != 0, model.config);
    if (!request.prediction.empty()) {
      made.prediction =
          tokenize(request.prediction, /*add_special_tokens=*/false, model, "prediction");
    }
    prepared.prompts.push_back(std::move(made));
  }
  prepared.constraint = constraint_of(request, prepared.syntax);
  if (prepared.constraint) tokenizer_for(prepared.constraint->field, model);
  return prepared;
}

std::vector<TokenId> tokens_of_prompt(const GenerationRequest& request, const ServedModel& model) {
  ReplySyntax syntax;
  return prompt_tokens(request.prompts.at(0), "prompt", request, model, syntax);
}

}  // namespace outrider
