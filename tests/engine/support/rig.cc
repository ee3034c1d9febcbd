#include "tests/engine/support/rig.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <deque>

#include "core/hash.h"
#include "engine/resolve.h"
#include "engine/schedule/scheduler.h"

namespace outrider {
namespace {

void append_bits(std::vector<uint32_t>& bits, const Logprobs& logprobs) {
  const auto add = [&](const TokenLogprob& entry) {
    if (entry.token == kNoToken) return;
    bits.push_back(entry.token);
    bits.push_back(std::bit_cast<uint32_t>(entry.logprob));
  };
  add(logprobs.chosen);
  for (const TokenLogprob& entry : logprobs.top) add(entry);
}

void add_output(Reply& reply, const Output& output) {
  reply.tokens.insert(reply.tokens.end(), output.tokens.begin(), output.tokens.end());
  for (const Logprobs& logprobs : output.logprobs) append_bits(reply.logprob_bits, logprobs);
  std::ranges::copy(output.prompt_logprobs, std::back_inserter(reply.prompt_logprobs));
  reply.finish = output.finish;
  reply.failed = output.error.has_value();
  ++reply.steps;
  reply.drafted += output.draft_tokens;
  reply.accepted += output.accepted_tokens;
  reply.cached_tokens = output.cached_tokens;
}

void count_prefill(Outcome& outcome, const StepPlan& plan) {
  outcome.saves += static_cast<int>(plan.saves.size());
  outcome.prefill_rows += count_rows(plan.prefills);
  outcome.drafter_prefill_rows += count_rows(plan.drafter_prefills);
}

SamplingParams varied_sampling(int index) {
  switch (index % 6) {
    case 0: return {.temperature = 0, .logprobs = 2};
    case 1: return {.temperature = 1};
    case 2: return {.temperature = 0.7F, .top_k = 20, .top_p = 0.9F, .repetition_penalty = 1.3F};
    case 3: return {.temperature = 0, .presence_penalty = 0.8F, .frequency_penalty = 0.5F};
    case 4: return {.temperature = 1.2F, .top_p = 0.8F, .logprobs = 20};
    default:
      return {.min_p = 0.05F,
              .logit_bias = {{7, 6}, {200, -100}},
              .min_tokens = 5,
              .stop_token_ids = {7}};
  }
}

}  // namespace

std::vector<uint32_t> bits_of(std::span<const PromptLogprobs> scores) {
  std::vector<uint32_t> bits;
  for (const Logprobs& logprobs : scores) append_bits(bits, logprobs);
  return bits;
}

bool Reply::operator==(const Reply& other) const {
  return tokens == other.tokens && logprob_bits == other.logprob_bits && finish == other.finish &&
         failed == other.failed && bits_of(prompt_logprobs) == bits_of(other.prompt_logprobs) &&
         std::ranges::equal(prompt_logprobs, other.prompt_logprobs, {}, &PromptLogprobs::rank,
                            &PromptLogprobs::rank);
}

std::ostream& operator<<(std::ostream& out, const Reply& reply) {
  uint64_t digest = 0;
  for (const uint32_t bits : reply.logprob_bits) digest = mix_bits(digest + bits);
  for (const TokenId token : reply.tokens) out << token << ' ';
  return out << "(logprobs " << digest % 1000 << (reply.failed ? ", failed)" : ")");
}

std::vector<std::pair<int, int>> acceptance_of(const Outcome& outcome) {
  std::vector<std::pair<int, int>> counts;
  counts.reserve(outcome.replies.size());
  for (const Reply& reply : outcome.replies) counts.emplace_back(reply.drafted, reply.accepted);
  return counts;
}

EngineOptions tiny_options(const std::string& target, const std::string& draft, int max_drafts) {
  EngineOptions options{.model_folder = target, .max_num_seqs = 8, .kv_cache_tokens = 8192};
  if (!draft.empty()) options.speculation = {DraftMethod::kDraftModel, draft, max_drafts};
  return options;
}

EngineConfig config_for(EngineOptions options, const Device& device, int ranks) {
  options.device = device.kind();
  options.tensor_parallel_size = ranks;
  if (device.kind() == DeviceKind::kCuda) options.devices.assign(ranks, 0);
  return resolve(options, GpuPolicy::kMustExist).config;
}

Rig::Rig(Device& device, Communicator& communicator, EngineOptions options,
         const DrafterFactory& drafter_factory)
    : Rig(device, communicator, config_for(std::move(options), device, communicator.size()), 0,
          drafter_factory) {}

Rig::Rig(Device& device, Communicator& communicator, EngineConfig config,
         SamplerStages default_stages, const DrafterFactory& drafter_factory)
    : config_(std::move(config)), worker_(device, communicator, config_, drafter_factory) {
  worker_.start(worker_.cache_sizes_possible(), default_stages);
}

Outcome Rig::run(const std::vector<Request>& requests, const Traffic& traffic) {
  EngineConfig config = config_;
  CacheSizes sizes = worker_.cache_sizes();
  sizes.kv_pages = traffic.kv_pages.value_or(sizes.kv_pages);
  sizes.states = traffic.states.value_or(sizes.states);
  sizes.window = traffic.window.value_or(sizes.window);
  config.max_model_len = std::min(config.max_model_len, sizes.kv_pages * kPageTokens);
  config.max_num_batched_tokens = traffic.chunk_tokens.value_or(config.max_num_batched_tokens);
  config.max_num_queued_reqs = static_cast<int>(requests.size());
  config.enable_prefix_caching = traffic.prefix_caching;
  if (traffic.spare_sliding_pages) {
    sizes.sliding_pages = std::min(sizes.sliding_pages, most_sliding_pages(config, sizes.window) +
                                                            *traffic.spare_sliding_pages);
  }
  const bool measures = config.speculation.adaptive && !traffic.costs;
  Scheduler scheduler(config, sizes,
                      measures ? worker_.measure_costs() : traffic.costs.value_or(StepCosts{}));

  for (const Request& request : requests) {
    if (!request.grammar) continue;
    worker_.grammars().set_vocabulary(*request.grammar->vocabulary);
    worker_.grammars().load(request.grammar->id, request.grammar->image);
  }

  Outcome outcome{.replies = std::vector<Reply>(requests.size())};
  std::map<RequestHandle, Reply*> replies;
  std::deque<const StepReceipt*> in_flight;
  for (size_t step = 0; replies.size() < requests.size() || !in_flight.empty() ||
                        scheduler.load().running + scheduler.load().waiting > 0;
       ++step) {
    while (replies.size() < requests.size() &&
           step >= replies.size() * traffic.steps_between_arrivals &&
           !(traffic.one_at_a_time && scheduler.load().running + scheduler.load().waiting > 0)) {
      const size_t index = replies.size();
      replies[scheduler.add(requests[index])] = &outcome.replies[index];
    }
    if (const auto due = traffic.cancellations.find(step); due != traffic.cancellations.end()) {
      scheduler.cancel(std::next(replies.begin(), static_cast<ptrdiff_t>(due->second))->first);
    }
    while (auto plan = scheduler.plan()) {
      if (traffic.edit_plan) traffic.edit_plan(*plan);
      count_prefill(outcome, *plan);
      in_flight.push_back(&worker_.launch(*plan));
    }
    if (in_flight.empty()) {
      ensure(scheduler.load().running + scheduler.load().waiting == 0, "the scheduler is stuck");
      continue;
    }
    for (const auto& [handle, output] : scheduler.retire(in_flight.front()->collect())) {
      add_output(*replies.at(handle), output);
      outcome.drafted += output.draft_tokens;
      outcome.accepted += output.accepted_tokens;
    }
    in_flight.pop_front();
  }
  EXPECT_EQ(scheduler.load().kv_tokens_in_use + scheduler.load().sliding_tokens_in_use, 0);
  outcome.preemptions = scheduler.load().preemptions;
  return outcome;
}

std::vector<TokenId> make_prompt(TokenId first, int length) {
  std::vector<TokenId> prompt = {first};
  for (uint64_t i = 1; std::ssize(prompt) < length; ++i) {
    prompt.push_back(static_cast<TokenId>(mix_bits(first * uint64_t{4096} + i) % 256));
  }
  return prompt;
}

std::vector<Request> varied_requests(int count, int max_tokens) {
  constexpr int kPromptLengths[] = {15, 1, 60, 17, 120, 2, 33};
  std::vector<Request> requests;
  for (int i = 0; i < count; ++i) {
    requests.push_back({.prompt = make_prompt(i, kPromptLengths[i % std::size(kPromptLengths)]),
                        .sampling = varied_sampling(i),
                        .max_tokens = max_tokens});
    requests.back().sampling.seed = 1000 + i;
  }
  return requests;
}

std::vector<Request> with_max_drafts(std::vector<Request> requests, int max_drafts) {
  for (Request& request : requests) request.max_draft_tokens = max_drafts;
  return requests;
}

}  // namespace outrider
