#include "engine/fit.h"

#include <algorithm>
#include <iomanip>

#include "core/cpu/device.h"
#include "core/cpu/host_limits.h"
#include "engine/ops/kv_layout.h"

namespace outrider {
namespace {

constexpr size_t kCpuPoolBytes = size_t{4} << 30;  // for the KV; as much for states or sliding KV

// What the estimate leaves out on a GPU: attention's partial sums, cuBLASLt's workspace and the
// kernels that the driver loads meanwhile.
constexpr double kUncountedGpuBytes = 512 << 20;
// Of what the weights leave: the whole workspace; and that for prefill alone, or the sliding KV of
// a step's prefill rows.
constexpr double kWorkspaceShare = 0.25;
constexpr double kPrefillShare = 0.125;
// Of the pools' memory, for one sequence of max_model_len. The rest allows for the estimate's
// error.
constexpr double kLongestShare = 0.9;
// Of the pools' memory, for each thing that only adds speed.
constexpr double kSpeedShare = 1.0 / 32;
// A GPU of this size is fast enough for steps of this many tokens.
constexpr double kLargeGpuBytes = 70e9;
constexpr int kLargeBatchedTokens = 8192;
constexpr int kLengthUnit = 1024;
constexpr int kMinBatchedTokens = 256;
constexpr int kSequenceUnit = 8;
// More slots than the sliding pool has sequences of this length would only waste workspace.
constexpr int kShortSequenceTokens = 128;

std::string in_gib(double bytes) {
  return concat(std::fixed, std::setprecision(1), bytes / (1 << 30), " GiB");
}

// A full server still needs some snapshots.
int states_wanted(const EngineConfig& config) {
  const int sequences = config.max_num_seqs;
  return sequences + (config.enable_prefix_caching ? ceil_div(sequences, 8) : 0);
}

// What the sliding pool takes at least.
size_t least_sliding_bytes(const EngineConfig& config, const CacheCosts& costs) {
  const int64_t tokens =
      std::max<int64_t>(round_up<int64_t>(config.sliding_cache_tokens, kPageTokens),
                        most_sliding_pages(config, costs.window) * kPageTokens);
  return tokens * costs.sliding_bytes_per_token;
}

void warn_of_few_states(Resolution& resolution) {
  const int states = resolution.pools.states;
  if (states == 0 || states >= resolution.config.max_num_seqs) return;
  resolution.warnings.push_back(
      concat("max_num_seqs is ", resolution.config.max_num_seqs, ", but only ", states,
             " sequences can run at once, since each needs one of the recurrent_states"));
}

void warn_of_short_context(const EngineConfig& widest, Resolution& resolution) {
  constexpr int kUsefulTokens = 4096;
  const int tokens = resolution.config.max_model_len;
  if (tokens >= std::min(kUsefulTokens, widest.max_model_len)) return;
  const bool has_fp8_kv = widest.kv_cache_dtype == KvCacheType::kFp8;
  resolution.warnings.push_back(concat("only ", tokens,
                                       " tokens of context fit; raise gpu_memory_utilization",
                                       has_fp8_kv ? "" : ", or set kv_cache_dtype to fp8"));
}

class GpuFit {
 public:
  // One choice of limits, and what follows from it.
  struct Trial {
    EngineConfig config;
    MemoryEstimate memory;
    double left_bytes = 0;  // by the weights
    CacheSizes pools;

    double pool_bytes() const { return left_bytes - static_cast<double>(memory.workspace_bytes); }
    bool has_modest_workspace(double share) const {
      return static_cast<double>(memory.workspace_bytes) <= share * left_bytes;
    }
    bool has_modest_prefill() const {
      const size_t sliding_bytes = config.max_num_batched_tokens * memory.sliding_bytes_per_token;
      return has_modest_workspace(kPrefillShare) &&
             static_cast<double>(sliding_bytes) <= kPrefillShare * left_bytes;
    }
    bool has_sliding_pages_for_all() const {
      if (config.kv_cache_tokens > 0 || config.sliding_cache_tokens > 0) return true;
      const int64_t each = std::min({kShortSequenceTokens, pools.window, config.max_model_len});
      return int64_t{pools.sliding_pages} * kPageTokens >= config.max_num_seqs * each;
    }
    bool holds_longest() const {
      return int64_t{pools.kv_pages} * kPageTokens >= config.max_model_len;
    }
  };

  GpuFit(const EngineOptions& options, EngineConfig widest, double usable_bytes,
         const MemoryModel& estimate)
      : options_(options),
        widest_(std::move(widest)),
        usable_bytes_(usable_bytes),
        estimate_(estimate) {}

  Trial best() const {
    int batched = widest_.max_num_batched_tokens;
    while (!options_.max_num_batched_tokens && batched > kMinBatchedTokens &&
           !trial(1, batched).has_modest_prefill()) {
      batched /= 2;
    }
    Trial whole = trial(widest_.max_num_seqs, batched);
    if (options_.max_num_seqs || is_sound(whole)) return whole;
    int sequences = 1;
    for (int too_many = widest_.max_num_seqs; sequences + 1 < too_many;) {
      const int middle = (sequences + too_many) / 2;
      (is_sound(trial(middle, batched)) ? sequences : too_many) = middle;
    }
    if (sequences > kSequenceUnit) sequences -= sequences % kSequenceUnit;
    return trial(sequences, batched);
  }

 private:
  static bool is_sound(const Trial& trial) {
    return trial.has_modest_workspace(kWorkspaceShare) && trial.holds_longest() &&
           trial.has_sliding_pages_for_all() &&
           (trial.memory.state_bytes == 0 || trial.pools.states >= states_wanted(trial.config));
  }

  Trial trial(int sequences, int batched_tokens) const {
    Trial trial{widest_};
    EngineConfig& config = trial.config;
    config.max_num_seqs = sequences;
    config.max_num_batched_tokens = batched_tokens;
    appraise(trial);
    if (options_.max_model_len || options_.kv_cache_tokens) return trial;
    if (const double longest = longest_tokens(trial); longest < config.max_model_len) {
      const int rounded = std::max(1, static_cast<int>(longest) / kLengthUnit) * kLengthUnit;
      config.max_model_len = std::min(config.max_model_len, rounded);
      config.max_draft_len = std::min(config.max_draft_len, config.max_model_len);
      appraise(trial);
    }
    return trial;
  }

  void appraise(Trial& trial) const {
    const MemoryEstimate& memory = trial.memory = estimate_(trial.config);
    trial.left_bytes = usable_bytes_ - static_cast<double>(memory.weight_bytes);
    trial.pools = share_cache_memory(trial.config, memory,
                                     static_cast<size_t>(std::max(0.0, trial.pool_bytes())));
  }

  // States that the user has not asked for by number take at most half.
  static double longest_tokens(const Trial& trial) {
    const double bytes = std::max(0.0, trial.pool_bytes());
    if (trial.memory.window > 0) return longest_with_window(trial.config, trial.memory, bytes);
    const auto state_bytes = static_cast<double>(trial.memory.state_bytes);
    const double for_states = trial.config.recurrent_states > 0
                                  ? trial.config.recurrent_states * state_bytes
                                  : std::min(states_wanted(trial.config) * state_bytes, bytes / 2);
    return std::clamp(bytes - for_states, 0.0, kLongestShare * bytes) /
           static_cast<double>(trial.memory.kv_bytes_per_token);
  }

  // So do sliding pages, beyond those of one sequence.
  static double longest_with_window(const EngineConfig& config, const CacheCosts& costs,
                                    double bytes) {
    const auto kv_bytes = static_cast<double>(costs.kv_bytes_per_token);
    const auto sliding_bytes = static_cast<double>(costs.sliding_bytes_per_token);
    double for_kv = kLongestShare * bytes - static_cast<double>(least_sliding_bytes(config, costs));
    // A sequence may fit only while it is shorter than its window and a step's rows.
    const double unfreed = kLongestShare * bytes / (kv_bytes + sliding_bytes);
    if (config.sliding_cache_tokens == 0) {
      const int64_t wanted = balanced_sliding_pages(config, costs, static_cast<size_t>(bytes));
      const double wanted_bytes = static_cast<double>(wanted * kPageTokens) * sliding_bytes;
      for_kv = std::min(for_kv, bytes - std::min(wanted_bytes, bytes / 2));
    }
    const double longest = std::max(0.0, for_kv) / std::max(1.0, kv_bytes);
    return config.sliding_cache_tokens > 0 ? longest : std::max(longest, unfreed);
  }

  const EngineOptions& options_;
  EngineConfig widest_;
  double usable_bytes_;
  const MemoryModel& estimate_;
};

// Whether the pools hardly miss that memory, so that no limit has to be lowered.
bool is_cheap(size_t more_bytes, double least_pool_bytes, const GpuFit::Trial& trial) {
  const double pool_bytes = trial.pool_bytes();
  return static_cast<double>(more_bytes) <=
         std::min(kSpeedShare * pool_bytes, kLongestShare * pool_bytes - least_pool_bytes);
}

void reshare_pools(GpuFit::Trial& trial) {
  trial.pools =
      share_cache_memory(trial.config, trial.memory, static_cast<size_t>(trial.pool_bytes()));
}

// Not with recurrent states or sliding windows, which the prefix cache would then keep at longer
// intervals, nor across hosts, whose links make steps slow. Nor with quantised weights: FP8 gains
// nothing by it.
void enlarge_steps_if_cheap(const MemoryModel& estimate, double least_pool_bytes,
                            GpuFit::Trial& trial) {
  if (trial.memory.state_bytes > 0 || trial.memory.window > 0 || trial.config.nodes > 1 ||
      trial.memory.is_quantized)
    return;
  EngineConfig config = trial.config;
  config.max_num_batched_tokens = kLargeBatchedTokens;
  const MemoryEstimate memory = estimate(config);
  const size_t more_bytes =
      memory.workspace_bytes - std::min(memory.workspace_bytes, trial.memory.workspace_bytes);
  if (!is_cheap(more_bytes, least_pool_bytes, trial)) return;
  trial.config = config;
  trial.memory = memory;
  reshare_pools(trial);
}

// That spares each pass of the target and the drafter an all-reduce, and lowers no limit. Several
// hosts could disagree on it, so they do without.
void replicate_embeddings_if_cheap(double least_pool_bytes, GpuFit::Trial& trial) {
  if (trial.config.ranks == 1 || trial.config.nodes > 1) return;
  const size_t more_bytes = (trial.config.ranks - 1) * trial.memory.embedding_bytes;
  if (!is_cheap(more_bytes, least_pool_bytes, trial)) return;
  trial.config.replicates_embeddings = true;
  trial.memory.weight_bytes += more_bytes;
  trial.memory.embedding_bytes += more_bytes;
  trial.left_bytes -= static_cast<double>(more_bytes);
  reshare_pools(trial);
}

void note_shrinking(const EngineConfig& widest, size_t gpu_bytes, Resolution& resolution) {
  std::string lowered;
  const auto compare = [&](const char* key, int EngineConfig::*limit) {
    if (resolution.config.*limit >= widest.*limit) return;
    lowered += concat(lowered.empty() ? "" : ", ", key, " from ", widest.*limit, " to ",
                      resolution.config.*limit);
  };
  compare("max_model_len", &EngineConfig::max_model_len);
  compare("max_num_seqs", &EngineConfig::max_num_seqs);
  compare("max_num_batched_tokens", &EngineConfig::max_num_batched_tokens);
  if (lowered.empty()) return;
  resolution.notes.push_back(concat("lowered to fit a GPU of ",
                                    in_gib(static_cast<double>(gpu_bytes)), ": ", lowered,
                                    "; set one of them to keep it"));
}

}  // namespace

void fit_into_gpu(const EngineOptions& options, size_t gpu_bytes, const MemoryModel& estimate,
                  Resolution& resolution) {
  const EngineConfig widest = resolution.config;
  ptrdiff_t sharers = 1;
  for (const int gpu : widest.devices) {
    sharers = std::max(sharers, std::ranges::count(widest.devices, gpu));
  }
  const double own_bytes = static_cast<double>(gpu_bytes) / static_cast<double>(sharers);
  const double usable_bytes = gpu_share(widest) * own_bytes - kGpuReserveBytes;
  GpuFit::Trial best = GpuFit(options, widest, usable_bytes - kUncountedGpuBytes, estimate).best();

  const MemoryEstimate& memory = best.memory;
  const int64_t tokens = std::max<int64_t>(widest.kv_cache_tokens, best.config.max_model_len);
  const auto least_pools =
      static_cast<double>(round_up<int64_t>(tokens, kPageTokens) * memory.kv_bytes_per_token +
                          std::max(1, widest.recurrent_states) * memory.state_bytes +
                          least_sliding_bytes(best.config, memory));
  // A KV pool of a given size overrides gpu_memory_utilization.
  const double limit = options.kv_cache_tokens ? own_bytes : usable_bytes;
  const auto weights = static_cast<double>(memory.weight_bytes);
  const auto workspace = static_cast<double>(memory.workspace_bytes);
  if (weights + workspace + least_pools > limit) {
    fail(ErrorCode::kResourceExhausted, "a GPU of ", in_gib(static_cast<double>(gpu_bytes)),
         " offers a rank ", in_gib(std::max(0.0, limit)), ", but the weights need ",
         in_gib(weights), ", the workspace ", in_gib(workspace), " and the cache for ", tokens,
         " tokens ", in_gib(least_pools), ": ",
         weights > kLongestShare * limit
             ? "raise gpu_memory_utilization or tensor_parallel_size, or take smaller weights"
             : "lower or unset max_model_len, max_num_seqs and the pools' sizes, or raise "
               "gpu_memory_utilization or tensor_parallel_size");
  }
  if (!options.max_num_batched_tokens && own_bytes >= kLargeGpuBytes) {
    enlarge_steps_if_cheap(estimate, least_pools, best);
  }
  replicate_embeddings_if_cheap(least_pools, best);
  resolution.config = best.config;
  resolution.memory = memory;
  resolution.pools = best.pools;
  note_shrinking(widest, gpu_bytes, resolution);
  warn_of_short_context(widest, resolution);
  warn_of_few_states(resolution);
  if (!best.holds_longest()) {
    resolution.warnings.emplace_back(
        "the GPU's memory is so tight that one sequence of max_model_len may not fit after "
        "loading");
  }
}

void fit_into_host_memory(Resolution& resolution) {
  EngineConfig& config = resolution.config;
  const MemoryEstimate& memory = resolution.memory;
  const CacheCosts costs{config.ranks * memory.kv_bytes_per_token,
                         config.ranks * memory.state_bytes,
                         config.ranks * memory.sliding_bytes_per_token, memory.window};
  const size_t model_bytes = config.ranks * (memory.weight_bytes + memory.workspace_bytes);
  const size_t limit = container_memory_bytes().value_or(SIZE_MAX);
  // The hosts of a cluster must agree on the pools, whatever their containers allow.
  const size_t room = config.nodes > 1 ? SIZE_MAX : limit - std::min(limit, model_bytes);
  const bool has_two_pools =
      costs.state_bytes > 0 || (costs.window > 0 && costs.kv_bytes_per_token > 0);
  const size_t pool_bytes = std::min(kCpuPoolBytes, room / (has_two_pools ? 4 : 2));
  if (config.kv_cache_tokens == 0) {
    config.kv_cache_tokens = std::clamp<int64_t>(
        static_cast<int64_t>(pool_bytes / std::max<size_t>(1, costs.kv_bytes_per_token)),
        config.max_model_len,
        int64_t{config.max_num_seqs} * (config.max_model_len + 2 * kPageTokens));
  }
  const size_t kv_bytes = config.kv_cache_tokens * costs.kv_bytes_per_token;
  resolution.pools = share_cache_memory(config, costs, kv_bytes + pool_bytes);
  config.recurrent_states = resolution.pools.states;
  config.sliding_cache_tokens = int64_t{resolution.pools.sliding_pages} * kPageTokens;
  warn_of_few_states(resolution);

  const size_t needed = (model_bytes + kv_bytes + config.recurrent_states * costs.state_bytes +
                         config.sliding_cache_tokens * costs.sliding_bytes_per_token) /
                        config.nodes;
  const auto shortage = [&](std::string_view holder, size_t bytes) {
    return concat(
        "the models and the KV of ", config.kv_cache_tokens, " tokens",
        costs.state_bytes > 0 ? concat(", with ", config.recurrent_states, " recurrent_states,")
                              : "",
        costs.window > 0 ? concat(", with ", config.sliding_cache_tokens, " sliding_cache_tokens,")
                         : "",
        " need ", needed >> 20, " MiB, but this ", holder, " has ", bytes >> 20,
        " MiB: lower kv_cache_tokens, max_model_len or max_num_seqs");
  };
  const size_t total = CpuDevice(1).memory().total_bytes;
  if (total > 0 && needed > total) fail(ErrorCode::kResourceExhausted, shortage("machine", total));
  // Pages take memory only once they are used, so light traffic may still fit.
  if (needed > limit) resolution.warnings.push_back(shortage("container", limit));
}

}  // namespace outrider
