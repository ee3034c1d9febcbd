#include "engine/resolve.h"

#include <algorithm>
#include <numeric>

#include "core/backend.h"
#include "core/cpu/host_limits.h"
#include "engine/draft/heads/head_config.h"
#include "engine/error_context.h"
#include "engine/fit.h"
#include "engine/ops/kv_layout.h"
#include "engine/schedule/drafter_traits.h"

namespace outrider {
namespace {

struct DeviceDefaults {
  int max_num_seqs;
  int max_num_batched_tokens;
};
constexpr DeviceDefaults kGpuDefaults{256, 2048};
constexpr DeviceDefaults kCpuDefaults{32, 256};

// One recorded handshake lets anyone try keys at leisure.
constexpr size_t kMinClusterKeyBytes = 16;

void check_cluster(const ClusterOptions& cluster, int ranks) {
  require(cluster.node_rank < cluster.nodes, "node_rank is ", cluster.node_rank, ", but nnodes is ",
          cluster.nodes, " and the first is 0");
  if (cluster.nodes == 1) return;
  require(ranks % cluster.nodes == 0, "tensor_parallel_size is ", ranks,
          ", but it counts the ranks of all hosts, and must be a multiple of nnodes, ",
          cluster.nodes);
  require(!cluster.master_addr.empty(), "nnodes is ", cluster.nodes,
          ", so master_addr must give node 0's address");
  require(cluster.key.size() >= kMinClusterKeyBytes, "nnodes is ", cluster.nodes,
          ", so cluster_key or OUTRIDER_CLUSTER_KEY must hold a secret of at least ",
          kMinClusterKeyBytes, " characters, such as `openssl rand -hex 32` prints");
}

void choose_device(const EngineOptions& options, GpuPolicy policy, Resolution& resolution) {
  EngineConfig& config = resolution.config;
  const int local_ranks = config.ranks_per_node();
  const GpuSurvey gpus = options.device == DeviceKind::kCpu ? GpuSurvey{} : survey_gpus();
  const bool wants_gpu = gpus.usable > 0 || !options.devices.empty() || options.gpu_memory_gb;
  config.device = options.device.value_or(wants_gpu ? DeviceKind::kCuda : DeviceKind::kCpu);
  if (config.device == DeviceKind::kCpu) {
    require(options.devices.empty(), "devices lists GPUs, but device is cpu");
    require(!options.gpu_memory_gb, "gpu_memory_gb is set, but device is cpu");
    if (gpus.has_hardware) {
      resolution.warnings.push_back("this machine has an NVIDIA GPU, but the CPU will be used: " +
                                    gpus.reason);
    }
    config.cpu_threads = options.cpu_threads.value_or(std::max(1, available_cores() / local_ranks));
    return;
  }
  config.devices = options.devices;
  if (config.devices.empty()) {
    config.devices.resize(local_ranks);
    std::iota(config.devices.begin(), config.devices.end(), 0);
  }
  require(std::ssize(config.devices) == local_ranks, "devices lists ", config.devices.size(),
          " GPUs, but tensor_parallel_size is ", config.ranks,
          config.nodes > 1 ? concat(", which puts ", local_ranks, " on this host") : "");
  if (policy == GpuPolicy::kAssumed && options.gpu_memory_gb) return;
  if (policy == GpuPolicy::kAssumed && gpus.usable == 0) {
    resolution.notes.push_back(concat("the GPUs and their memory were not checked: ", gpus.reason,
                                      "; --gpu-memory-gb tells what would fit a card"));
    return;
  }
  for (const int index : config.devices) {
    const std::string obstacle = gpu_obstacle(index);
    require(obstacle.empty() || obstacle != gpus.reason, "device: no GPU can be used: ", obstacle);
    require(obstacle.empty(), "tensor_parallel_size and devices call for GPU ", index, ", but ",
            obstacle);
  }
}

void choose_dtype(const EngineOptions& options, const ModelConfig& model, Resolution& resolution) {
  EngineConfig& config = resolution.config;
  config.dtype = options.dtype.value_or(model.dtype.value_or(DType::kFloat32));
  if (config.dtype == DType::kFloat16 && model.overflows_float16) {
    const std::string reason = concat("the activations of ", model.model_type, " overflow float16");
    require(!options.dtype, "dtype: ", reason, "; use bfloat16");
    config.dtype = DType::kBFloat16;
    resolution.notes.push_back(reason + ", so the model runs in bfloat16");
  }
  if (config.device == DeviceKind::kCpu || config.dtype != DType::kFloat32) return;
  require(!options.dtype, "dtype: float32 runs on the CPU only");
  config.dtype = DType::kBFloat16;
  resolution.notes.emplace_back("the GPU has no float32 path, so the model runs in bfloat16");
}

void choose_limits(const EngineOptions& options, const ModelConfig& model, Resolution& resolution) {
  EngineConfig& config = resolution.config;
  const DeviceDefaults& defaults = config.device == DeviceKind::kCpu ? kCpuDefaults : kGpuDefaults;
  config.max_num_seqs = options.max_num_seqs.value_or(defaults.max_num_seqs);
  config.max_num_batched_tokens =
      options.max_num_batched_tokens.value_or(defaults.max_num_batched_tokens);
  config.vocab_size = std::min(model.vocab_size, options.tokenizer_size.value_or(model.vocab_size));
  const int64_t pool = options.kv_cache_tokens.value_or(model.max_positions);
  config.max_model_len = options.max_model_len.value_or(
      static_cast<int>(std::min<int64_t>(model.max_positions, pool)));
  require(config.max_model_len <= model.max_positions, "max_model_len is ", config.max_model_len,
          ", but ",
          model.context_note.empty()
              ? concat("the model's max_position_embeddings is ", model.max_positions)
              : model.context_note);
  if (!model.context_note.empty()) resolution.notes.push_back(model.context_note);
  require(config.max_model_len <= pool, "kv_cache_tokens is ", pool,
          ", which cannot hold one sequence of max_model_len ", config.max_model_len);
}

void fit_draft_model(Resolution& resolution) {
  EngineConfig& config = resolution.config;
  const ModelConfig draft = read_model_config(config.speculation.model_folder);
  require(!draft.is_recurrent(), "a draft model cannot have recurrent layers; take the target's ",
          "MTP layer (speculative_config.method mtp) or a head");
  config.max_draft_len = std::min(config.max_model_len, draft.max_positions);
  if (config.max_draft_len == config.max_model_len) return;
  resolution.notes.push_back(
      concat("the draft model's context ends at ", config.max_draft_len,
             " tokens; a request that grows longer goes on without speculation"));
}

// A head's own max_position_embeddings tells how it was trained, and is no limit.
void fit_head(const ModelConfig& target, Resolution& resolution) {
  EngineConfig& config = resolution.config;
  SpeculationOptions& speculation = config.speculation;
  const HeadConfig head = read_head_config(speculation, target, config.load_format);
  config.draft_block_rows = head.block_rows;
  resolution.notes.push_back(concat("the drafter is in the ", head.layout, " layout"));
  require(head.method == speculation.method,
          "it is not a checkpoint for the method that speculative_config.method names");
  if (speculation.max_drafts == 0) speculation.max_drafts = head.default_drafts;
  require(head.block_rows == 0 || speculation.max_drafts <= head.block_drafts(), "its block holds ",
          head.block_drafts(), " drafts, but num_speculative_tokens is ", speculation.max_drafts);
}

// Only Hopper's FP8 GEMMs are known to beat its 16-bit ones.
DraftQuantization fastest_draft_quantization(const EngineConfig& config) {
  const bool pays = is_head(config.speculation.method) && config.device == DeviceKind::kCuda &&
                    std::ranges::all_of(config.devices, gpu_is_hopper);
  return pays ? DraftQuantization::kFp8 : DraftQuantization::kNone;
}

void choose_drafter(const ModelConfig& target, Resolution& resolution) {
  EngineConfig& config = resolution.config;
  SpeculationOptions& speculation = config.speculation;
  config.max_draft_len = config.max_model_len;
  if (speculation.model_folder.empty()) speculation.model_folder = config.model_folder;
  naming_model("speculative_config.model", speculation.model_folder, [&] {
    if (speculation.detects_method) {
      speculation.method = detect_draft_method(speculation.model_folder, config.load_format);
    }
    if (speculation.method == DraftMethod::kDraftModel) fit_draft_model(resolution);
    if (is_head(speculation.method)) fit_head(target, resolution);
  });
  if (speculation.quantization == DraftQuantization::kAuto) {
    speculation.quantization = fastest_draft_quantization(config);
  }
  speculation.lookup |= speculation.method == DraftMethod::kNgram;
  if (speculation.max_drafts == 0) speculation.max_drafts = kDefaultDrafts;
  require(speculation.max_drafts >= 1 && speculation.max_drafts <= kMaxDrafts,
          "speculative_config.num_speculative_tokens must be from 1 to ", kMaxDrafts);
}

// The smallest of this host's GPUs, or 0 if there is no telling.
size_t smallest_gpu_bytes(const EngineOptions& options, const EngineConfig& config) {
  constexpr size_t kGigabyte =
      1'000'000'000;  // cards hold at least so much for each GB in the name
  if (options.gpu_memory_gb) return *options.gpu_memory_gb * kGigabyte;
  size_t bytes = SIZE_MAX;
  for (const int index : config.devices) bytes = std::min(bytes, gpu_memory_bytes(index));
  return bytes;
}

void settle_memory(const EngineOptions& options, Resolution& resolution) {
  const MemoryModel estimate = check_models(resolution.config, resolution.notes);
  resolution.memory = estimate(resolution.config);
  if (resolution.memory.state_bytes == 0) resolution.config.recurrent_states = 0;
  if (resolution.memory.window == 0) resolution.config.sliding_cache_tokens = 0;
  if (resolution.config.device == DeviceKind::kCpu) {
    fit_into_host_memory(resolution);
  } else if (const size_t bytes = smallest_gpu_bytes(options, resolution.config); bytes > 0) {
    fit_into_gpu(options, bytes, estimate, resolution);
  }
  const int64_t given = options.sliding_cache_tokens.value_or(0);
  const int least = most_sliding_pages(resolution.config, resolution.memory.window) * kPageTokens;
  require(given == 0 || given > least - kPageTokens, "sliding_cache_tokens is ", given,
          ", but one sequence needs ", least, " for its window and max_num_batched_tokens");
}

}  // namespace

Resolution resolve(const EngineOptions& options, GpuPolicy gpu_policy) {
  check_cluster(options.cluster, options.tensor_parallel_size);
  Resolution resolution{.config = {.model_folder = options.model_folder,
                                   .load_format = options.load_format,
                                   .ranks = options.tensor_parallel_size,
                                   .max_num_queued_reqs = options.max_num_queued_reqs,
                                   .gpu_memory_utilization = options.gpu_memory_utilization,
                                   .kv_cache_tokens = options.kv_cache_tokens.value_or(0),
                                   .enforce_eager = options.enforce_eager,
                                   .rank_timeout_seconds = options.rank_timeout_seconds,
                                   .enable_prefix_caching = options.enable_prefix_caching,
                                   .nodes = options.cluster.nodes,
                                   .quantization = options.quantization,
                                   .recurrent_states = options.recurrent_states.value_or(0),
                                   .sliding_cache_tokens = options.sliding_cache_tokens.value_or(0),
                                   .kv_cache_dtype = options.kv_cache_dtype}};
  const ModelConfig model = naming_model("model", options.model_folder,
                                         [&] { return read_model_config(options.model_folder); });
  choose_device(options, gpu_policy, resolution);
  choose_dtype(options, model, resolution);
  choose_limits(options, model, resolution);
  if (options.speculation.method != DraftMethod::kNone) {
    resolution.config.speculation = options.speculation;
    choose_drafter(model, resolution);
  } else if (naming_model("model", options.model_folder,
                          [&] { return has_native_mtp(model, options.load_format); })) {
    resolution.notes.emplace_back(
        "this checkpoint has an MTP layer, which can draft for it without changing any reply: "
        "start with --speculative-config.method mtp");
  }
  settle_memory(options, resolution);
  return resolution;
}

}  // namespace outrider
