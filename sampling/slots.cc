#include "sampling/slots.h"

#include <algorithm>
#include <vector>

namespace outrider {
namespace {

bool adjusts_logits(const SamplingParams& params) {
  return has_penalties(params) || !params.logit_bias.empty() || !params.allowed_token_ids.empty() ||
         (params.min_tokens > 0 && !params.stop_token_ids.empty());
}

// Gives every token that is not allowed a bias of -inf.
void bar_other_tokens(const Marks& marks, Range shard, std::span<const TokenId> allowed) {
  std::vector<bool> is_allowed(shard.size());
  for (const TokenId token : allowed) {
    if (shard.contains(token)) is_allowed[token - shard.begin] = true;
  }
  for (TokenId token = shard.begin; token < shard.end; ++token) {
    if (!is_allowed[token - shard.begin]) marks[token].bias = SlotTable::kBarringBias;
  }
}

void write_marks(const Marks& marks, Range shard, const SlotRequest& request) {
  Mark elsewhere{};
  const auto mark = [&](TokenId token) -> Mark& {
    return shard.contains(token) ? marks[token] : elsewhere;
  };
  const auto& [params, tokens, prompt_length] = request;
  for (const TokenId token : tokens.first(prompt_length)) mark(token).in_prompt = 1;
  for (const TokenId token : tokens.subspan(prompt_length)) mark(token).count_one_more();
  for (const TokenId token : params.stop_token_ids) mark(token).stops = 1;
  uint32_t index = 0;
  for (const LogitBias& entry : params.logit_bias) mark(entry.token).bias = ++index;
  if (!params.allowed_token_ids.empty()) bar_other_tokens(marks, shard, params.allowed_token_ids);
}

}  // namespace

void fill_slot(Device& device, const SlotTable& table, int slot, const SlotRequest& request) {
  const SamplingParams& params = request.params;
  const size_t min_length = request.prompt_length + params.min_tokens;
  Slot state{.controls = controls_of(params),
             .penalties = {params.repetition_penalty, 1 / params.repetition_penalty,
                           params.presence_penalty, params.frequency_penalty},
             .adjusts = adjusts_logits(params),
             .min_length = static_cast<int32_t>(std::min<size_t>(min_length, INT32_MAX)),
             .alternatives = params.logprobs.value_or(-1)};
  if (!params.logprob_token_ids.empty()) {
    state.alternatives = static_cast<int32_t>(params.logprob_token_ids.size());
    state.names_alternatives = true;
    std::ranges::copy(params.logprob_token_ids, state.reported);
  }
  device.upload(table.slots + slot, &state, sizeof state);
  if (!state.adjusts) return;

  const Marks marks = table.marks_of(slot);
  std::vector<MarkQuad> quads(SlotTable::quads_per_slot(table.shard));
  write_marks({quads.data(), marks.first}, table.shard, request);
  device.upload(marks.quads, quads.data(), quads.size() * sizeof(MarkQuad));
  std::vector<float> biases{0};
  for (const LogitBias& entry : params.logit_bias) biases.push_back(entry.bias);
  if (!params.allowed_token_ids.empty()) biases.resize(SlotTable::kBiasStride, -kInfinity);
  device.upload(table.biases_of(slot), biases.data(), biases.size() * sizeof(float));
}

}  // namespace outrider
