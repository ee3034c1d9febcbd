#include "engine/resolve.h"

#include <algorithm>
#include <numeric>

#include "core/backend.h"
#include "core/cpu/device.h"
#include "engine/ops/cuda/ops.h"
#include "engine/step/sequence_tables.h"
#include "engine/step/specs.h"

namespace outrider {
namespace {

struct DeviceDefaults {
  int max_num_seqs;
  int max_num_batched_tokens;
};
constexpr DeviceDefaults kGpuDefaults{256, 2048};
constexpr DeviceDefaults kCpuDefaults{32, 256};
constexpr size_t kCpuKvBytes = size_t{4} << 30;

// Says which model an error is about.
template <class Body>
auto about(std::string_view key, const std::string& folder, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    const bool names_folder = message.find(folder) != std::string_view::npos;
    fail(error.code(), key, ": ", names_folder ? "" : folder + ": ", message);
  }
}

void choose_device(const EngineOptions& options, GpuPolicy policy, Resolution& resolution) {
  EngineConfig& config = resolution.config;
  const GpuSurvey gpus = options.device == DeviceKind::kCpu ? GpuSurvey{} : survey_gpus();
  const bool wants_gpu = gpus.usable > 0 || !options.devices.empty();
  config.device = options.device.value_or(wants_gpu ? DeviceKind::kCuda : DeviceKind::kCpu);
  if (config.device == DeviceKind::kCpu) {
    require(options.devices.empty(), "devices lists GPUs, but device is cpu");
    if (gpus.has_hardware) {
      resolution.warnings.push_back("this machine has an NVIDIA GPU, but the CPU will be used: " +
                                    gpus.reason);
    }
    config.cpu_threads =
        options.cpu_threads.value_or(std::max(1, available_cores() / config.ranks));
    return;
  }
  config.devices = options.devices;
  if (config.devices.empty()) {
    config.devices.resize(config.ranks);
    std::iota(config.devices.begin(), config.devices.end(), 0);
  }
  require(std::ssize(config.devices) == config.ranks, "devices lists ", config.devices.size(),
          " GPUs, but tensor_parallel_size is ", config.ranks);
  if (gpus.usable == 0 && policy == GpuPolicy::kAssumed) {
    resolution.notes.push_back("the GPUs and their memory were not checked: " + gpus.reason);
    return;
  }
  require(gpus.usable > 0, "device: no GPU can be used: ", gpus.reason);
  for (const int index : config.devices) {
    require(index >= 0 && index < gpus.usable, "tensor_parallel_size and devices call for GPU ",
            index, ", but this machine has ", gpus.usable);
  }
}

void choose_dtype(const EngineOptions& options, const ModelConfig& model, Resolution& resolution) {
  EngineConfig& config = resolution.config;
  config.dtype = options.dtype.value_or(model.dtype.value_or(DType::kFloat32));
  if (config.device == DeviceKind::kCpu || config.dtype != DType::kFloat32) return;
  require(!options.dtype, "dtype: float32 runs on the CPU only");
  config.dtype = DType::kBFloat16;
  resolution.notes.emplace_back("the GPU has no float32 path, so the model runs in bfloat16");
}

void choose_limits(const EngineOptions& options, const ModelConfig& model, EngineConfig& config) {
  const DeviceDefaults& defaults = config.device == DeviceKind::kCpu ? kCpuDefaults : kGpuDefaults;
  config.max_num_seqs = options.max_num_seqs.value_or(defaults.max_num_seqs);
  config.max_num_batched_tokens =
      options.max_num_batched_tokens.value_or(defaults.max_num_batched_tokens);
  config.vocab_size = std::min(model.vocab_size, options.tokenizer_size.value_or(model.vocab_size));
  const int64_t pool = options.kv_cache_tokens.value_or(model.max_positions);
  config.max_model_len = options.max_model_len.value_or(
      static_cast<int>(std::min<int64_t>(model.max_positions, pool)));
  require(config.max_model_len <= model.max_positions, "max_model_len is ", config.max_model_len,
          ", but the model's max_position_embeddings is ", model.max_positions);
  require(config.max_model_len <= pool, "kv_cache_tokens is ", pool,
          ", which cannot hold one sequence of max_model_len ", config.max_model_len);
}

void choose_draft_window(Resolution& resolution) {
  EngineConfig& config = resolution.config;
  const SpeculationOptions& speculation = config.speculation;
  require(speculation.max_drafts >= 1 && speculation.max_drafts <= kMaxDraftTokens,
          "speculative_config.num_speculative_tokens must be from 1 to ", kMaxDraftTokens);
  const ModelConfig draft = about("speculative_config.model", speculation.model_folder,
                                  [&] { return read_model_config(speculation.model_folder); });
  config.max_draft_len = std::min(config.max_model_len, draft.max_positions);
  if (config.max_draft_len == config.max_model_len) return;
  resolution.notes.push_back(
      concat("the draft model's context ends at ", config.max_draft_len,
             " tokens; a request that grows longer goes on without speculation"));
}

// Adds what one decoder needs on its fullest rank, and checks its tensors on the way.
void audit(std::string_view role, const DecoderSpec& spec, int logit_rows, Resolution& resolution) {
  const EngineConfig& config = resolution.config;
  if (config.device == DeviceKind::kCuda) {
    require(cuda_supports_head_dim(spec.config.head_dim), "head_dim is ", spec.config.head_dim,
            ", but the CUDA back end supports 32, 64 and 128");
    require(spec.config.hidden_size <= kMaxCudaHiddenSize, "hidden_size is ",
            spec.config.hidden_size, ", but the CUDA back end stops at ", kMaxCudaHiddenSize);
  }
  // Rank 0 has the most of everything, except that it may share its query heads with more ranks.
  const ModelShard shard = shard_model(spec.config, spec.vocab_size, 0, config.ranks);
  const ModelWeights weights = load_weights(spec.origin, spec.config, shard, nullptr);
  if (weights.head_is_embedding) {
    resolution.notes.push_back(concat("the ", role, "'s LM head is tied to its embedding"));
  }
  MemoryEstimate& memory = resolution.memory;
  memory.weight_bytes += weights.bytes;
  memory.workspace_bytes +=
      Decoder::workspace_bytes(spec, shard) + sizeof(float) * logit_rows * shard.vocab_width;
  memory.kv_bytes_per_token += Decoder::kv_shape(spec, shard).bytes_per_token();
}

void audit_models(Resolution& resolution) {
  const EngineConfig& config = resolution.config;
  about("model", config.model_folder, [&] {
    const DecoderSpec spec = target_spec(config);
    audit("target", spec, spec.max_logit_rows, resolution);
    const ModelShard shard = shard_model(spec.config, spec.vocab_size, 0, config.ranks);
    resolution.memory.workspace_bytes +=
        sampler_memory_bytes(sampler_options(config, shard), config.ranks) +
        SequenceTables::bytes(config.max_num_seqs, config.max_model_len);
  });
  const SpeculationOptions& speculation = config.speculation;
  if (speculation.method == DraftMethod::kNone) return;
  about("speculative_config.model", speculation.model_folder, [&] {
    const int passes = speculation.rule == VerificationRule::kRatio ? speculation.max_drafts : 1;
    audit("draft model", draft_model_spec(config), passes * config.max_num_seqs, resolution);
  });
}

// A GPU's pool is sized by the ranks, from what is left after loading.
void fit_into_host_memory(Resolution& resolution) {
  EngineConfig& config = resolution.config;
  const MemoryEstimate& memory = resolution.memory;
  const size_t token_bytes = config.ranks * memory.kv_bytes_per_token;
  if (config.kv_cache_tokens == 0) {
    config.kv_cache_tokens = std::clamp<int64_t>(
        static_cast<int64_t>(kCpuKvBytes / token_bytes), config.max_model_len,
        int64_t{config.max_num_seqs} * (config.max_model_len + 2 * kPageTokens));
  }
  const size_t needed = config.ranks * (memory.weight_bytes + memory.workspace_bytes) +
                        config.kv_cache_tokens * token_bytes;
  const size_t total = CpuDevice(1).memory().total_bytes;
  if (total > 0 && needed > total) {
    fail(ErrorCode::kResourceExhausted, "the models and the KV of ", config.kv_cache_tokens,
         " tokens need ", needed >> 20, " MiB, but this machine has ", total >> 20,
         " MiB: lower kv_cache_tokens, max_model_len or max_num_seqs");
  }
}

}  // namespace

Resolution resolve(const EngineOptions& options, GpuPolicy gpu_policy) {
  Resolution resolution{.config = {.model_folder = options.model_folder,
                                   .load_format = options.load_format,
                                   .ranks = options.tensor_parallel_size,
                                   .max_num_queued_reqs = options.max_num_queued_reqs,
                                   .gpu_memory_utilization = options.gpu_memory_utilization,
                                   .kv_cache_tokens = options.kv_cache_tokens.value_or(0),
                                   .enforce_eager = options.enforce_eager,
                                   .rank_timeout_seconds = options.rank_timeout_seconds}};
  const ModelConfig model =
      about("model", options.model_folder, [&] { return read_model_config(options.model_folder); });
  choose_device(options, gpu_policy, resolution);
  choose_dtype(options, model, resolution);
  choose_limits(options, model, resolution.config);
  if (options.speculation.method != DraftMethod::kNone) {
    resolution.config.speculation = options.speculation;
    choose_draft_window(resolution);
  }
  audit_models(resolution);
  if (resolution.config.device == DeviceKind::kCpu) fit_into_host_memory(resolution);
  return resolution;
}

}  // namespace outrider
