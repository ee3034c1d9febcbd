#include "server/commands/bench/bench.h"

#include <algorithm>
#include <cmath>
#include <random>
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
std::set<std::optional<int>> choose_draft_lengths(const BenchOptions& options,
                                                  const ServerFacts& server) {
  if (!server.max_drafts) return {std::nullopt};
  const int most = *server.max_drafts;
  if (options.draft_lengths.empty()) return {0, most};
  for (const int length : options.draft_lengths) {
    require(length <= most, "--max-draft-tokens asks for ", length,
            ", but the server's num_speculative_tokens is ", most);
  }
  return {options.draft_lengths.begin(), options.draft_lengths.end()};
}

std::vector<Load> choose_loads(const BenchOptions& options) {
  std::vector<std::optional<int>> limits(options.concurrencies.begin(),
                                         options.concurrencies.end());
  std::vector<std::optional<double>> rates(options.request_rates.begin(),
                                           options.request_rates.end());
  if (limits.empty() && rates.empty()) limits = {1, 8};
  if (limits.empty()) limits.emplace_back();
  if (rates.empty()) rates.emplace_back();
  std::vector<Load> loads;
  for (const std::optional<int>& limit : limits) {
    for (const std::optional<double>& rate : rates) loads.push_back({limit, rate});
  }
  return loads;
}

// A Poisson process, the same each time, and stretched so that its mean rate is exact.
std::vector<double> arrival_times(int count, double rate) {
  std::vector<double> times_s;
  double time = 0;
  for (int i = 0; i < count; ++i) {
    times_s.push_back(time);
    time -= std::log(static_cast<double>((mix_bits(i + 1) >> 11) + 1) * 0x1p-53);
  }
  for (double& each : times_s) each *= count / rate / time;
  return times_s;
}

Comparison compare(const std::vector<Trace>& traces, const std::vector<Trace>& plain) {
  return {.speedup = summarize(traces, 0).tokens_per_second / summarize(plain, 0).tokens_per_second,
          .same_replies = count_same_replies(traces, plain)};
}

class Bench {
 public:
  Bench(const Endpoint& endpoint, const BenchOptions& options, const v1::GenerateRequest& settings)
      : options_(options),
        settings_(settings),
        file_(options.prompts_file.empty() ? Prompts()
                                           : read_prompts(expand_home(options.prompts_file))),
        client_(options.url.empty() ? make_grpc_client(endpoint)
                                    : make_openai_client(endpoint, options)),
        server_(client_->facts()) {
    const int context = server_.max_model_len.value_or(INT32_MAX);
    require(!file_.empty() || options.prompt_tokens < context,
            "--prompt-tokens must be below the server's max_model_len, which is ", context);
  }

  void run(std::ostream& table) const {
    const auto draft_lengths = choose_draft_lengths(options_, server_);
    Report report(server_, table, expand_home(options_.json_file));
    for (const Load& load : choose_loads(options_)) {
      std::vector<Trace> plain;
      for (const std::optional<int>& drafts : draft_lengths) {
        std::vector<Trace> traces = measure(load, drafts);
        // Only without a rate do the first requests start together.
        const int opening = load.request_rate ? 0 : load.concurrency.value_or(0);
        RunResult run{load, drafts, summarize(traces, opening)};
        if (!plain.empty()) run.comparison = compare(traces, plain);
        report.add(run);
        if (drafts == 0) plain = std::move(traces);
      }
    }
    report.finish();
  }

 private:
  int request_count(const Load& load) const {
    const int for_rate =
        static_cast<int>(std::ceil(load.request_rate.value_or(0) * kDefaultSeconds));
    const int unasked =
        file_.empty() ? std::max(kDefaultRandomRequests, for_rate) : static_cast<int>(file_.size());
    return std::max(options_.requests.value_or(unasked),
                    load.request_rate ? 1 : load.concurrency.value_or(1));
  }

  std::vector<Trace> measure(const Load& load, std::optional<int> drafts) const {
    const int count = request_count(load);
    if (options_.warmup_tokens > 0) warm_up(std::min(load.concurrency.value_or(1), count), drafts);
    Pace pace{.concurrency = load.concurrency.value_or(count)};
    if (load.request_rate) pace.due_s = arrival_times(count, *load.request_rate);
    std::vector<Trace> traces = client_->run(make_requests(count, drafts), pace);
    // A request that had to wait for a free stream was late for its user too.
    for (size_t i = 0; i < pace.due_s.size(); ++i) traces[i].sent_s = pace.due_s[i];
    return traces;
  }

  // Lets the server capture the graphs of this load and settle on a draft length.
  void warm_up(int streams, std::optional<int> drafts) const {
    Requests requests = make_requests(streams, drafts);
    for (v1::GenerateRequest& request : requests) {
      v1::Stopping& stopping = *request.mutable_stopping();
      stopping.set_max_tokens(std::min(stopping.max_tokens(), options_.warmup_tokens));
      stopping.set_min_tokens(std::min(stopping.min_tokens(), options_.warmup_tokens));
    }
    client_->run(requests, {.concurrency = streams});
  }

  // The prompts in turn, each request with a seed of its own. Each pass through the prompts has a
  // new salt, so the server's prefix cache knows nothing of it from any other.
  Requests make_requests(int count, std::optional<int> drafts) const {
    const Prompts random =
        random_prompts(file_.empty() ? count : 0, options_.prompt_tokens, server_.vocab_size);
    const Prompts& prompts = file_.empty() ? random : file_;
    std::random_device entropy;
    const std::string salt = concat("bench-", entropy(), '-', entropy(), '-');
    Requests requests(count, settings_);
    for (int i = 0; i < count; ++i) {
      v1::GenerateRequest& request = requests[i];
      request.MergeFrom(prompts[i % prompts.size()]);
      if (options_.chat) make_chat(request);
      if (!options_.keep_cache) request.set_cache_salt(concat(salt, i / prompts.size()));
      request.mutable_sampling()->set_seed(settings_.sampling().seed() + i);
      if (drafts) request.mutable_speculation()->set_max_draft_tokens(*drafts);
    }
    return requests;
  }

  const BenchOptions& options_;
  const v1::GenerateRequest& settings_;
  const Prompts file_;  // empty for random prompts
  const std::unique_ptr<LoadClient> client_;
  const ServerFacts server_;
};

}  // namespace

void bench(const Endpoint& endpoint, const BenchOptions& options,
           const v1::GenerateRequest& settings, std::ostream& table) {
  Bench(endpoint, options, settings).run(table);
}

}  // namespace outrider
