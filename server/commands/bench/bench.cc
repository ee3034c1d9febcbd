#include "server/commands/bench/bench.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/files.h"
#include "core/hash.h"
#include "server/commands/bench/load_client.h"
#include "server/commands/bench/prompts.h"
#include "server/commands/bench/report.h"

namespace outrider {
namespace {

using Requests = std::vector<v1::GenerateRequest>;

// Ascending, so that a run without speculation comes before those that are compared with it.
std::set<int> choose_draft_lengths(const BenchOptions& options, int most) {
  if (options.draft_lengths.empty()) return {0, most};
  for (const int length : options.draft_lengths) {
    require(length <= most, "--max-draft-tokens asks for ", length,
            ", but the server's num_speculative_tokens is ", most);
  }
  return {options.draft_lengths.begin(), options.draft_lengths.end()};
}

// Random prompts for one concurrency, or for its warm-up. Each set has first tokens of its own, so
// that the server's prefix cache knows nothing of it from the others.
Prompts fresh_prompts(int count, int tokens, int vocab_size, int set) {
  Prompts prompts = random_prompts(count, tokens, vocab_size);
  for (v1::GenerateRequest& prompt : prompts) {
    const uint64_t first = mix_bits(set) + prompt.tokens().ids(0);
    prompt.mutable_tokens()->set_ids(0, static_cast<int32_t>(first % vocab_size));
  }
  return prompts;
}

// The prompts in turn, each request with a seed of its own.
Requests make_requests(const Prompts& prompts, int count, const v1::GenerateRequest& settings,
                       int max_draft_tokens) {
  Requests requests(count, settings);
  for (int i = 0; i < count; ++i) {
    requests[i].MergeFrom(prompts[i % prompts.size()]);
    requests[i].mutable_sampling()->set_seed(settings.sampling().seed() + i);
    requests[i].mutable_speculation()->set_max_draft_tokens(max_draft_tokens);
  }
  return requests;
}

// Lets the server capture the graphs of this load and settle on a draft length.
void warm_up(const LoadClient& client, Requests requests, int tokens) {
  for (v1::GenerateRequest& request : requests) {
    v1::Stopping& stopping = *request.mutable_stopping();
    stopping.set_max_tokens(std::min(stopping.max_tokens(), tokens));
    stopping.set_min_tokens(std::min(stopping.min_tokens(), tokens));
  }
  client.run(requests, static_cast<int>(requests.size()));
}

Comparison compare(const std::vector<Trace>& traces, const std::vector<Trace>& plain,
                   int concurrency) {
  return {.speedup = summarize(traces, concurrency).tokens_per_second /
                     summarize(plain, concurrency).tokens_per_second,
          .same_replies = count_same_replies(traces, plain)};
}

}  // namespace

void bench(const Endpoint& endpoint, const BenchOptions& options,
           const v1::GenerateRequest& settings, std::ostream& table) {
  const bool is_random = options.prompts_file.empty();
  const Prompts file = is_random ? Prompts() : read_prompts(expand_home(options.prompts_file));
  const int least_requests =
      options.requests.value_or(is_random ? kDefaultRandomRequests : static_cast<int>(file.size()));

  const LoadClient client(endpoint);
  const v1::GetServerInfoResponse server = client.server_info();
  const std::set<int> draft_lengths =
      choose_draft_lengths(options, server.speculative_config().num_speculative_tokens());
  require(!is_random || options.prompt_tokens < server.limits().max_model_len(),
          "--prompt-tokens must be below the server's max_model_len, which is ",
          server.limits().max_model_len());
  Report report(server, table, expand_home(options.json_file));

  for (const int concurrency : options.concurrencies) {
    const int count = std::max(least_requests, concurrency);
    const auto prompts = [&](int set) {
      return is_random ? fresh_prompts(count, options.prompt_tokens, server.vocab_size(), set)
                       : file;
    };
    std::vector<Trace> plain;
    for (const int drafts : draft_lengths) {
      if (options.warmup_tokens > 0) {
        warm_up(client, make_requests(prompts(-concurrency), concurrency, settings, drafts),
                options.warmup_tokens);
      }
      const Requests requests = make_requests(prompts(concurrency), count, settings, drafts);
      std::vector<Trace> traces = client.run(requests, concurrency);
      RunResult run{concurrency, drafts, summarize(traces, concurrency)};
      if (!plain.empty()) run.comparison = compare(traces, plain, concurrency);
      report.add(run);
      if (drafts == 0) plain = std::move(traces);
    }
  }
  report.finish();
}

}  // namespace outrider
