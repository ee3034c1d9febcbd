#include "server/commands/bench/bench.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "server/commands/bench/load_client.h"
#include "server/commands/bench/prompts.h"
#include "server/commands/bench/report.h"
#include "server/config/setting.h"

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
void warm_up(const LoadClient& client, Requests requests, int concurrency, int tokens) {
  requests.resize(concurrency);
  for (v1::GenerateRequest& request : requests) {
    v1::Stopping& stopping = *request.mutable_stopping();
    stopping.set_max_tokens(std::min(stopping.max_tokens(), tokens));
    stopping.set_min_tokens(std::min(stopping.min_tokens(), tokens));
  }
  client.run(requests, concurrency);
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
  Prompts prompts = is_random ? Prompts() : read_prompts(expand_home(options.prompts_file));
  const int least_requests = options.requests.value_or(
      is_random ? kDefaultRandomRequests : static_cast<int>(prompts.size()));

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
    if (is_random) prompts = random_prompts(count, options.prompt_tokens, server.vocab_size());
    std::vector<Trace> plain;
    for (const int drafts : draft_lengths) {
      const Requests requests = make_requests(prompts, count, settings, drafts);
      if (options.warmup_tokens > 0) warm_up(client, requests, concurrency, options.warmup_tokens);
      std::vector<Trace> traces = client.run(requests, concurrency);
      RunResult run{concurrency, drafts, summarize(traces, concurrency)};
      if (!plain.empty()) run.comparison = compare(traces, plain, concurrency);
      report.add(run);
      if (drafts == 0) plain = std::move(traces);
    }
  }
}

}  // namespace outrider
