#include "server/grpc/messages.h"

#include <algorithm>

#include "server/config/config.h"

namespace outrider {
namespace {

// With 20 alternatives each, this many tokens fill a quarter of the 4 MiB that clients accept. A
// merged message has less than twice as many.
constexpr int kMaxMergedTokens = 4096;

bool is_full(const v1::GenerateResponse& message) {
  return message.token_ids_size() + message.prompt_token_ids_size() +
             message.prompt_logprobs_size() >=
         kMaxMergedTokens;
}

ChatMessage read_turn(const v1::ChatMessage& from) {
  ChatMessage turn{.role = from.role(),
                   .content = from.content(),
                   .name = from.name(),
                   .reasoning = from.reasoning(),
                   .tool_call_id = from.tool_call_id()};
  for (const v1::ToolCall& call : from.tool_calls()) {
    turn.tool_calls.push_back({call.id(), call.name(), call.arguments()});
  }
  return turn;
}

std::vector<Prompt> read_prompts(const v1::GenerateRequest& message) {
  std::vector<Prompt> prompts;
  if (message.has_prompt()) prompts.emplace_back(message.prompt());
  if (message.has_tokens()) {
    const auto& ids = message.tokens().ids();
    prompts.emplace_back(std::vector<TokenId>(ids.begin(), ids.end()));
  }
  if (message.has_chat()) {
    Chat chat;
    for (const v1::ChatMessage& turn : message.chat().messages()) chat.push_back(read_turn(turn));
    prompts.emplace_back(std::move(chat));
  }
  return prompts;
}

ToolChoice read_choice(const v1::ToolChoice& from) {
  using enum ToolChoice::Mode;
  if (from.has_name()) {
    require(!from.name().empty(), "tool_choice has an empty name");
    return {.mode = kRequired, .name = from.name()};
  }
  require(v1::ToolChoice::Mode_IsValid(from.mode()), "tool_choice has an unknown mode");
  if (from.mode() == v1::ToolChoice::MODE_NONE) return {.mode = kNone};
  return {.mode = from.mode() == v1::ToolChoice::MODE_REQUIRED ? kRequired : kAuto};
}

void read_chat_options(const v1::Chat& from, GenerationRequest& to) {
  to.chat_template_kwargs = from.chat_template_kwargs();
  to.continue_final_message = from.continue_final_message();
  if (from.has_add_generation_prompt()) to.add_generation_prompt = from.add_generation_prompt();
  to.reasoning_effort = from.reasoning_effort();
  for (const v1::Tool& tool : from.tools()) {
    to.tools.push_back({tool.name(), tool.description(), tool.parameters(), tool.strict()});
  }
  to.tool_choice = read_choice(from.tool_choice());
  if (from.has_parallel_tool_calls()) to.parallel_tool_calls = from.parallel_tool_calls();
}

StructuredOutput read_constraint(const v1::StructuredOutput& from) {
  using enum StructuredOutput::Kind;
  if (from.has_json_schema()) return {kJsonSchema, from.json_schema()};
  if (from.has_regex()) return {kRegex, from.regex()};
  if (from.has_grammar()) return {kGrammar, from.grammar()};
  if (from.has_structural_tag()) return {kStructuralTag, from.structural_tag()};
  if (from.has_choice()) {
    const auto& values = from.choice().values();
    return {.kind = kChoice, .choices = std::vector<std::string>(values.begin(), values.end())};
  }
  require(from.json_object(), "structured_output has no constraint");
  return {kJsonObject};
}

void read_sampling(const v1::Sampling& from, GenerationRequest& to) {
  if (from.has_temperature()) to.temperature = from.temperature();
  if (from.has_top_k()) to.top_k = from.top_k();
  if (from.has_top_p()) to.top_p = from.top_p();
  if (from.has_min_p()) to.min_p = from.min_p();
  if (from.has_seed()) to.seed = from.seed();
  if (from.has_repetition_penalty()) to.repetition_penalty = from.repetition_penalty();
  if (from.has_presence_penalty()) to.presence_penalty = from.presence_penalty();
  if (from.has_frequency_penalty()) to.frequency_penalty = from.frequency_penalty();
  for (const auto& [token, bias] : from.logit_bias()) to.logit_bias.push_back({token, bias});
  std::ranges::sort(to.logit_bias, {}, &LogitBias::token);  // a map's order varies from run to run
  to.allowed_token_ids.assign(from.allowed_token_ids().begin(), from.allowed_token_ids().end());
}

void read_truncation(const v1::GenerateRequest& from, GenerationRequest& to) {
  if (from.has_truncate_prompt_tokens()) to.truncate_prompt_tokens = from.truncate_prompt_tokens();
  const v1::TruncationSide side = from.truncation_side();
  require(v1::TruncationSide_IsValid(side), "truncation_side has an unknown value");
  if (side == v1::TRUNCATION_SIDE_LEFT) to.truncation_side = TruncationSide::kLeft;
  if (side == v1::TRUNCATION_SIDE_RIGHT) to.truncation_side = TruncationSide::kRight;
}

void read_stopping(const v1::Stopping& from, GenerationRequest& to) {
  if (from.has_max_tokens()) to.max_tokens = from.max_tokens();
  to.min_tokens = from.min_tokens();
  to.stop.assign(from.stop().begin(), from.stop().end());
  to.stop_token_ids.assign(from.stop_token_ids().begin(), from.stop_token_ids().end());
  to.ignore_eos = from.ignore_eos();
}

void write_logprobs(const Logprobs& from, v1::Logprobs& to) {
  to.set_token_id(from.chosen.token);
  to.set_logprob(from.chosen.logprob);
  for (const TokenLogprob& alternative : alternatives_of(from)) {
    v1::TokenLogprob& top = *to.add_top();
    top.set_token_id(alternative.token);
    top.set_logprob(alternative.logprob);
  }
}

void write_summary(const Summary& from, const Usage& used, v1::GenerateResponse& to) {
  to.set_finish_reason(from.finish == FinishReason::kStop ? v1::FINISH_REASON_STOP
                                                          : v1::FINISH_REASON_LENGTH);
  if (from.awaits_tools) to.set_finish_reason(v1::FINISH_REASON_TOOL_CALLS);
  to.set_seed(from.seed);
  v1::Usage& usage = *to.mutable_usage();
  usage.set_cached_tokens(used.cached_tokens);
  usage.set_prompt_tokens(used.prompt_tokens);
  usage.set_completion_tokens(used.completion_tokens);
  usage.set_steps(used.steps);
  usage.set_draft_tokens(used.draft_tokens);
  usage.set_accepted_tokens(used.accepted_tokens);
  usage.set_reasoning_tokens(used.reasoning_tokens);
}

void write_limits(const EngineConfig& from, v1::Limits& to) {
  to.set_max_model_len(from.max_model_len);
  to.set_max_num_seqs(from.max_num_seqs);
  to.set_max_num_batched_tokens(from.max_num_batched_tokens);
  to.set_max_num_queued_reqs(from.max_num_queued_reqs);
}

void write_speculation(const ServedModel& model, v1::SpeculativeConfig& to) {
  const SpeculationOptions& from = model.config.speculation;
  to.set_method(name_of(from.method));
  if (from.method == DraftMethod::kNone) return;
  to.set_model(model.draft_name);
  to.set_num_speculative_tokens(from.max_drafts);
  to.set_verification(name_of(from.rule));
  to.set_draft_sample_method(name_of(from.draft_method));
  to.set_adaptive(from.adaptive);
  to.set_lookup(from.lookup);
}

void write_load(const EngineLoad& from, v1::Load& to) {
  to.set_running_requests(from.running);
  to.set_waiting_requests(from.waiting);
  to.set_kv_tokens_in_use(from.kv_tokens_in_use);
  to.set_preemptions(from.preemptions);
}

}  // namespace

GenerationRequest from_message(const v1::GenerateRequest& message) {
  GenerationRequest request{.request_id = message.request_id(), .prompts = read_prompts(message)};
  read_chat_options(message.chat(), request);
  read_sampling(message.sampling(), request);
  read_stopping(message.stopping(), request);
  read_truncation(message, request);
  const v1::Speculation& speculation = message.speculation();
  if (speculation.has_max_draft_tokens()) request.max_draft_tokens = speculation.max_draft_tokens();
  request.prediction = speculation.prediction();
  if (message.has_logprobs()) request.logprobs = message.logprobs();
  request.logprob_token_ids.assign(message.logprob_token_ids().begin(),
                                   message.logprob_token_ids().end());
  if (message.has_prompt_logprobs()) request.prompt_logprobs = message.prompt_logprobs();
  request.cache_salt = message.cache_salt();
  request.priority = message.priority();
  if (message.has_structured_output()) {
    StructuredOutput output = read_constraint(message.structured_output());
    output.any_whitespace = !message.structured_output().disable_any_whitespace();
    output.field = "structured_output";
    request.structured_output = std::move(output);
  }
  return request;
}

std::vector<v1::GenerateResponse> to_messages(const ReplyChunk& chunk, bool with_prompt_ids) {
  std::vector<v1::GenerateResponse> messages;
  const auto with_room = [&]() -> v1::GenerateResponse& {
    if (messages.empty() || is_full(messages.back())) messages.emplace_back();
    return messages.back();
  };
  if (chunk.prompt && with_prompt_ids) {
    for (const TokenId token : *chunk.prompt) with_room().add_prompt_token_ids(token);
  }
  for (const PromptLogprobs& position : chunk.prompt_logprobs) {
    v1::Logprobs& entry = *with_room().add_prompt_logprobs();
    write_logprobs(position, entry);
    entry.set_rank(position.rank);
  }
  if (chunk.tokens.empty() && !chunk.summary) return messages;

  v1::GenerateResponse& message = with_room();
  message.set_text(chunk.text);
  message.set_reasoning(chunk.reasoning);
  for (const ToolCall& from : chunk.tool_calls) {
    v1::ToolCall& call = *message.add_tool_calls();
    call.set_id(from.id);
    call.set_name(from.name);
    call.set_arguments(from.arguments);
  }
  message.mutable_token_ids()->Add(chunk.tokens.begin(), chunk.tokens.end());
  for (const Logprobs& logprobs : chunk.logprobs) write_logprobs(logprobs, *message.add_logprobs());
  if (chunk.summary) write_summary(*chunk.summary, chunk.usage, message);
  return messages;
}

bool merge_responses(v1::GenerateResponse& queued, v1::GenerateResponse& next) {
  if (is_full(queued)) return false;
  // MergeFrom appends to lists, but replaces strings.
  queued.mutable_text()->append(next.text());
  queued.mutable_reasoning()->append(next.reasoning());
  next.clear_text();
  next.clear_reasoning();
  queued.MergeFrom(next);
  return true;
}

v1::GetServerInfoResponse describe_server(const ServedModel& model, const Engine& engine) {
  const EngineInfo engine_info = engine.info();
  v1::GetServerInfoResponse info;
  info.set_model(model.name);
  info.set_system_fingerprint(model.fingerprint);
  info.set_version(OUTRIDER_VERSION);
  info.set_device(name_of(model.config.device));
  info.set_device_name(engine_info.device_name);
  info.set_dtype(std::string(name_of(model.config.dtype)));
  info.set_ranks(model.config.ranks);
  info.set_vocab_size(model.config.vocab_size);
  info.set_kv_cache_tokens(engine_info.kv_cache_tokens);
  info.set_supports_chat(model.supports_chat());
  if (model.chat_template) {
    const ChatFormat& format = model.chat_template->format();
    if (format.tools != nullptr) info.set_tool_call_parser(std::string(format.tools->names[0]));
    if (format.reasoning != nullptr) {
      info.set_reasoning_parser(std::string(format.reasoning->names[0]));
    }
  }
  write_limits(model.config, *info.mutable_limits());
  write_speculation(model, *info.mutable_speculative_config());
  write_load(engine.load(), *info.mutable_load());
  return info;
}

}  // namespace outrider
