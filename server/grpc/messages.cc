#include "server/grpc/messages.h"

#include <algorithm>

#include "server/config/config.h"

namespace outrider {
namespace {

// With 20 alternatives each, this many tokens fill a quarter of the 4 MiB that clients accept.
constexpr int kMaxMergedTokens = 4096;

Prompt read_prompt(const v1::GenerateRequest& message) {
  if (message.has_prompt()) return message.prompt();
  if (message.has_tokens()) {
    return std::vector<TokenId>(message.tokens().ids().begin(), message.tokens().ids().end());
  }
  if (!message.has_chat()) return {};
  Chat chat;
  for (const v1::ChatMessage& turn : message.chat().messages()) {
    chat.push_back({turn.role(), turn.content()});
  }
  return chat;
}

void read_chat_options(const v1::Chat& from, GenerationRequest& to) {
  to.chat_template_kwargs = from.chat_template_kwargs();
  to.continue_final_message = from.continue_final_message();
  if (from.has_add_generation_prompt()) to.add_generation_prompt = from.add_generation_prompt();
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
  to.set_seed(from.seed);
  v1::Usage& usage = *to.mutable_usage();
  usage.set_cached_tokens(used.cached_tokens);
  usage.set_prompt_tokens(used.prompt_tokens);
  usage.set_completion_tokens(used.completion_tokens);
  usage.set_steps(used.steps);
  usage.set_draft_tokens(used.draft_tokens);
  usage.set_accepted_tokens(used.accepted_tokens);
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
  GenerationRequest request{.request_id = message.request_id(), .prompt = read_prompt(message)};
  read_chat_options(message.chat(), request);
  read_sampling(message.sampling(), request);
  read_stopping(message.stopping(), request);
  const v1::Speculation& speculation = message.speculation();
  if (speculation.has_max_draft_tokens()) request.max_draft_tokens = speculation.max_draft_tokens();
  request.prediction = speculation.prediction();
  if (message.has_logprobs()) request.logprobs = message.logprobs();
  return request;
}

v1::GenerateResponse to_message(const ReplyChunk& chunk) {
  v1::GenerateResponse message;
  message.set_text(chunk.text);
  message.mutable_token_ids()->Add(chunk.tokens.begin(), chunk.tokens.end());
  for (const Logprobs& logprobs : chunk.logprobs) write_logprobs(logprobs, *message.add_logprobs());
  if (chunk.summary) write_summary(*chunk.summary, chunk.usage, message);
  return message;
}

bool merge_responses(v1::GenerateResponse& queued, v1::GenerateResponse& next) {
  if (queued.token_ids_size() >= kMaxMergedTokens) return false;
  queued.mutable_text()->append(next.text());
  next.clear_text();  // MergeFrom appends to lists, but replaces strings
  queued.MergeFrom(next);
  return true;
}

v1::GetServerInfoResponse describe_server(const ServedModel& model, const Engine& engine) {
  const EngineInfo engine_info = engine.info();
  v1::GetServerInfoResponse info;
  info.set_model(model.name);
  info.set_version(OUTRIDER_VERSION);
  info.set_device(name_of(model.config.device));
  info.set_device_name(engine_info.device_name);
  info.set_dtype(std::string(name_of(model.config.dtype)));
  info.set_ranks(model.config.ranks);
  info.set_vocab_size(model.config.vocab_size);
  info.set_kv_cache_tokens(engine_info.kv_cache_tokens);
  info.set_supports_chat(model.supports_chat());
  write_limits(model.config, *info.mutable_limits());
  write_speculation(model, *info.mutable_speculative_config());
  write_load(engine.load(), *info.mutable_load());
  return info;
}

}  // namespace outrider
