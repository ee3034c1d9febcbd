#include "server/request/prompt_tokens.h"

#include <algorithm>

#include "server/request/limits.h"
#include "server/request/tool_offer.h"
#include "server/text/too_many_tokens.h"

namespace outrider {
namespace {

// Clients shorten a conversation by the count in the refusal, so that is exact up to so many
// contexts. Beyond them, the tokenizer gives up.
constexpr size_t kContextsCounted = 2;

std::vector<TokenId> chat_tokens(const Chat& chat, const GenerationRequest& request,
                                 const ServedModel& model, ReplySyntax& syntax, size_t max_tokens) {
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
                      .folds_system_messages = request.folds_system_messages,
                      .max_tokens = max_tokens};
  if (syntax.tools) options.tools = *syntax.tools;
  ChatPrompt prompt = chat_template.encode(chat, options, tokenizer);
  syntax.begins_text = options.add_generation_prompt;
  syntax.is_harmony = chat_template.format().is_harmony;
  syntax.reasoning = chat_template.format().reasoning;
  syntax.reasoning_start = prompt.reasoning_start;
  syntax.reasoning_budget = request.reasoning_budget;
  return std::move(prompt.tokens);
}

std::vector<TokenId> encode_prompt(const Prompt& prompt, const std::string& field,
                                   const GenerationRequest& request, const ServedModel& model,
                                   ReplySyntax& syntax, size_t max_tokens) {
  if (const auto* text = std::get_if<std::string>(&prompt)) {
    return tokenize(*text, /*add_special_tokens=*/true, model, field, max_tokens);
  }
  if (const auto* chat = std::get_if<Chat>(&prompt)) {
    return chat_tokens(*chat, request, model, syntax, max_tokens);
  }
  return std::get<std::vector<TokenId>>(prompt);
}

void truncate_prompt(std::vector<TokenId>& tokens, const Prompt& prompt,
                     const GenerationRequest& request, const ServedModel& model) {
  if (!request.truncate_prompt_tokens) return;
  const int asked = *request.truncate_prompt_tokens;
  require(asked > 0 || asked == -1,
          "truncate_prompt_tokens must be positive, or -1 for what fits "
          "beside max_tokens, not ",
          asked);
  const int64_t room = int64_t{model.config.max_model_len} - request.max_tokens.value_or(1);
  const int64_t kept = asked > 0 ? asked : room;
  require(kept > 0, "truncate_prompt_tokens is -1, and max_tokens leaves no room for a prompt");
  if (std::ssize(tokens) <= kept) return;
  int64_t leading = request.truncation_side == TruncationSide::kRight ? kept : 0;
  if (request.truncation_side == TruncationSide::kUnset &&
      std::holds_alternative<std::string>(prompt)) {
    const std::vector<TokenId> added = tokenize("", /*add_special_tokens=*/true, model);
    leading = std::min<int64_t>(std::ranges::mismatch(added, tokens).in1 - added.begin(), kept);
  }
  tokens.erase(tokens.begin() + leading, tokens.end() - (kept - leading));
  tokens.shrink_to_fit();
}

// The words are those that the clients of OpenAI and Anthropic look for.
[[noreturn]] void refuse_long_prompt(const std::string& field, size_t tokens, int most,
                                     const EngineConfig& config, std::string_view remark = "") {
  const std::string message =
      concat(field, " is too long: ", tokens, " tokens > ", most, " maximum", remark,
             ". This model's maximum context length is ", config.max_model_len,
             " tokens (max_model_len), the reply included");
  throw RequestError({ErrorCode::kInvalidArgument, message}, field, "context_length_exceeded");
}

}  // namespace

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

// The engine checks a prompt too, but cannot tell which of several is at fault.
std::vector<TokenId> checked_prompt_tokens(const Prompt& prompt, const std::string& field,
                                           const GenerationRequest& request,
                                           const ServedModel& model, ReplySyntax& syntax) {
  const EngineConfig& config = model.config;
  const int most = config.max_model_len - (request.max_tokens != 0 ? 1 : 0);
  const size_t counted =
      request.truncate_prompt_tokens ? SIZE_MAX : kContextsCounted * config.max_model_len;
  std::vector<TokenId> tokens;
  try {
    tokens = encode_prompt(prompt, field, request, model, syntax, counted);
  } catch (const TooManyTokens& many) {
    refuse_long_prompt(field, many.at_least(), most, config, ", and counting stopped there");
  }
  truncate_prompt(tokens, prompt, request, model);
  require(!tokens.empty(), field, ": it has no tokens");
  if (std::ssize(tokens) > most) refuse_long_prompt(field, tokens.size(), most, config);
  for (const TokenId token : tokens) {
    require(token >= 0 && token < config.vocab_size, field, ": token id ", token,
            " is out of vocabulary, which has ", config.vocab_size, " tokens");
  }
  return tokens;
}

std::vector<TokenId> tokens_of_prompt(const GenerationRequest& request, const ServedModel& model) {
  ReplySyntax syntax;
  const Prompt& prompt = request.prompts.at(0);
  std::vector<TokenId> tokens = encode_prompt(prompt, "prompt", request, model, syntax, SIZE_MAX);
  truncate_prompt(tokens, prompt, request, model);
  return tokens;
}

}  // namespace outrider
