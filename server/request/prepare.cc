#include "server/request/prepare.h"

#include <algorithm>
#include <random>

#include "server/request/limits.h"
#include "server/request/prompt_tokens.h"
#include "server/request/tool_offer.h"
#include "server/text/too_many_tokens.h"

namespace outrider {
namespace {

// A request with more replies than the queue holds would get a 429 even from an idle server, and be
// retried for ever.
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

bool allows_only_stops(const SamplingParams& params, int vocab_size) {
  if (params.allowed_token_ids.empty()) return std::ssize(params.stop_token_ids) == vocab_size;
  return std::ranges::all_of(params.allowed_token_ids, [&](TokenId token) {
    return std::ranges::binary_search(params.stop_token_ids, token);
  });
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
      .logit_bias = request.logit_bias,
      .min_tokens = request.min_tokens,
      .stop_token_ids = stop_tokens(request, model.defaults),
      .logprobs = request.logprobs,
      .allowed_token_ids = request.allowed_token_ids,
      .logprob_token_ids = request.logprob_token_ids,
  };
  if (params.top_p == 0) {  // the best token alone
    params.top_p = 1;
    params.top_k = 1;
  }
  const float penalty = params.repetition_penalty;
  require(penalty >= kMinRepetitionPenalty && penalty <= kMaxRepetitionPenalty,
          "repetition_penalty must be from ", kMinRepetitionPenalty, " to ", kMaxRepetitionPenalty,
          ", not ", penalty);
  require_at_most("allowed_token_ids", params.allowed_token_ids.size(), kMaxAllowedTokenIds,
                  "entries");
  require(params.min_tokens <= 0 || !allows_only_stops(params, model.config.vocab_size),
          "min_tokens bars every token, since all are stop tokens");
  validate(params, model.config.vocab_size);  // as the engine will, but before any tokenizing
  return params;
}

std::vector<TokenId> prediction_tokens(const GenerationRequest& request,
                                       const ServedModel& model) try {
  if (request.prediction.empty()) return {};
  return tokenize(request.prediction, /*add_special_tokens=*/false, model, "prediction",
                  model.config.max_model_len);
} catch (const TooManyTokens& many) {
  fail(ErrorCode::kInvalidArgument, "prediction has ", many.at_least(),
       " tokens or more, and max_model_len is ", model.config.max_model_len);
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

size_t lasting_bytes(const GenerationRequest& request) {
  constexpr size_t kBytesPerStopByte = 8;  // in each reply's matcher
  size_t bytes = tool_bytes(request.tools);
  for (const Tool& tool : request.tools) {  // its schema is kept as a tree
    bytes += std::ranges::count_if(tool.parameters,
                                   [](char c) { return c == ',' || c == '[' || c == '{'; }) *
             sizeof(JsonMember);
  }
  if (request.structured_output) bytes += request.structured_output->bytes();
  for (const std::string& stop : request.stop)
    bytes += stop.size() * kBytesPerStopByte * request.replies();
  return bytes;
}

PreparedRequest prepare_request(const GenerationRequest& request, const ServedModel& model) {
  require(!request.prompts.empty(), "the request needs prompt or tokens, or a chat");
  require_at_most("request_id", request.request_id.size(), kMaxRequestIdBytes, "bytes");
  require(request.prediction.empty() || request.prompts.size() == 1,
          "prediction needs a single prompt");
  check_reply_count(request, model.config);
  check_stop_strings(request.stop, model);
  const Request shared{.sampling = sampling_params(request, model),
                       .max_tokens = request.max_tokens,
                       .max_draft_tokens = request.max_draft_tokens,
                       .prediction = prediction_tokens(request, model),
                       .prompt_logprobs = request.prompt_logprobs,
                       .priority = request.priority,
                       .cache_salt = request.cache_salt};
  PreparedRequest prepared;
  for (const Prompt& prompt : request.prompts) {
    const std::string field =
        request.prompts.size() > 1 ? concat("prompt[", prepared.prompts.size(), ']') : "prompt";
    Request& made = prepared.prompts.emplace_back(shared);
    made.prompt = checked_prompt_tokens(prompt, field, request, model, prepared.syntax);
    // Each prompt draws its own, or equal prompts would get equal samples.
    made.sampling.seed = request.seed ? *request.seed : random_seed();
  }
  prepared.constraint = constraint_of(request, prepared.syntax);
  if (prepared.constraint) tokenizer_for(prepared.constraint->field, model);
  return prepared;
}

}  // namespace outrider
