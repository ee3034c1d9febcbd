#include "server/request/served_model.h"

#include <algorithm>
#include <random>

#include "server/request/limits.h"

namespace outrider {
namespace {

void require_at_most(std::string_view field, size_t size, size_t limit, std::string_view unit) {
  require(size <= limit, field, " has ", size, ' ', unit, ", and the limit is ", limit);
}

const Tokenizer& tokenizer_for(std::string_view field, const ServedModel& model) {
  require(model.tokenizer != nullptr, field,
          " needs a tokenizer, and this model has no tokenizer.json; use token ids");
  return *model.tokenizer;
}

std::vector<TokenId> encode(std::string_view field, std::string_view text, bool add_special_tokens,
                            const ServedModel& model) {
  require_at_most(field, text.size(), kMaxTextBytes, "bytes");
  return tokenizer_for(field, model).encode(text, add_special_tokens);
}

size_t chat_bytes(const Chat& chat) {
  size_t bytes = 0;
  for (const ChatMessage& message : chat) bytes += message.role.size() + message.content.size();
  return bytes;
}

std::vector<TokenId> chat_tokens(const Chat& chat, const GenerationRequest& request,
                                 const ServedModel& model) {
  const Tokenizer& tokenizer = tokenizer_for("chat", model);
  require(model.supports_chat(), "chat is not supported: ", model.no_chat_because);
  require_at_most("messages", chat.size(), kMaxChatMessages, "entries");
  require_at_most("messages", chat_bytes(chat), kMaxTextBytes, "bytes");
  require_at_most("chat_template_kwargs", request.chat_template_kwargs.size(), kMaxChatKwargsBytes,
                  "bytes");
  const ChatOptions options{.kwargs_json = request.chat_template_kwargs,
                            .add_generation_prompt = request.add_generation_prompt.value_or(
                                !request.continue_final_message),
                            .continue_final_message = request.continue_final_message};
  return model.chat_template->encode(chat, options, tokenizer);
}

std::vector<TokenId> prompt_tokens(const GenerationRequest& request, const ServedModel& model) {
  const Prompt& prompt = request.prompt;
  if (const auto* text = std::get_if<std::string>(&prompt)) {
    return encode("prompt", *text, /*add_special_tokens=*/true, model);
  }
  if (const auto* chat = std::get_if<Chat>(&prompt)) return chat_tokens(*chat, request, model);
  require(!std::holds_alternative<std::monostate>(prompt),
          "the request needs prompt or tokens, or a chat");
  return std::get<std::vector<TokenId>>(prompt);
}

std::vector<TokenId> prediction_tokens(const std::string& text, const ServedModel& model) {
  if (text.empty()) return {};
  return encode("prediction", text, /*add_special_tokens=*/false, model);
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

SamplingParams sampling_params(const GenerationRequest& request, const ModelDefaults& defaults) {
  const SamplingParams& unset = defaults.sampling;
  return {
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
      .stop_token_ids = stop_tokens(request, defaults),
      .logprobs = request.logprobs,
  };
}

}  // namespace

size_t text_bytes(const GenerationRequest& request) {
  constexpr size_t kTemplateBytesPerMessage = 64;  // about what a template writes round one
  size_t bytes = request.prediction.size() + request.chat_template_kwargs.size() +
                 request.stop_token_ids.size() * sizeof(TokenId);
  if (const auto* text = std::get_if<std::string>(&request.prompt)) bytes += text->size();
  if (const auto* chat = std::get_if<Chat>(&request.prompt)) {
    bytes += chat_bytes(*chat) + chat->size() * kTemplateBytesPerMessage;
  }
  return bytes;
}

// The engine checks the sampling fields, the ids, the lengths, and that it can use a prediction.
Request make_engine_request(const GenerationRequest& request, const ServedModel& model) {
  require_at_most("request_id", request.request_id.size(), kMaxRequestIdBytes, "bytes");
  check_stop_strings(request.stop, model);
  return {.prompt = prompt_tokens(request, model),
          .sampling = sampling_params(request, model.defaults),
          .max_tokens = request.max_tokens,
          .max_draft_tokens = request.max_draft_tokens,
          .prediction = prediction_tokens(request.prediction, model)};
}

std::vector<TokenId> tokenize(std::string_view text, bool add_special_tokens,
                              const ServedModel& model) {
  return encode("text", text, add_special_tokens, model);
}

std::string detokenize(std::span<const TokenId> ids, const ServedModel& model) {
  const Tokenizer& tokenizer = tokenizer_for("Detokenize", model);
  require_at_most("ids", ids.size(), kMaxDetokenizeIds, "entries");
  for (const TokenId id : ids) {
    require(id >= 0 && id < tokenizer.size(), "ids holds ", id, ", but token ids run from 0 to ",
            tokenizer.size() - 1);
  }
  return tokenizer.decode(ids, /*skip_special_tokens=*/false);
}

}  // namespace outrider
