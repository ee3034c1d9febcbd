#include "engine/audit.h"

#include "engine/about.h"
#include "engine/draft/lookup.h"
#include "engine/ops/cuda/ops.h"
#include "engine/schedule/drafter_traits.h"
#include "engine/step/sequence_tables.h"
#include "engine/step/specs.h"

namespace outrider {
namespace {

// The estimates are for rank 0, which is as full as any other.
ModelShard first_shard(const ModelSpec& spec, const EngineConfig& config) {
  if (config.device == DeviceKind::kCuda) {
    require(cuda_supports_head_dim(spec.config.head_dim()), "head_dim is ", spec.config.head_dim(),
            ", but the CUDA back end supports 32, 64, 128 and 256");
    require(spec.config.rotated_dim() % kCudaRotationUnit == 0, "RoPE turns ",
            spec.config.rotated_dim(),
            " elements of a head, but the CUDA back end needs a multiple of ", kCudaRotationUnit);
    for (const LayerSpec& layer : spec.config.layers) {
      if (layer.attends()) continue;
      const DeltaHeads& heads = std::get<DeltaNetSpec>(layer.mixer).heads;
      require(heads.key_dim == kCudaDeltaHeadDim && heads.value_dim == kCudaDeltaHeadDim,
              "the CUDA back end needs linear_key_head_dim and linear_value_head_dim to be ",
              kCudaDeltaHeadDim);
    }
    require(spec.config.hidden_size <= kMaxCudaHiddenSize, "hidden_size is ",
            spec.config.hidden_size, ", but the CUDA back end stops at ", kMaxCudaHiddenSize);
  }
  return spec.shard(0, config.ranks);
}

void add_layers(const ModelSpec& spec, std::span<const Layer> layers, size_t logits,
                MemoryEstimate& memory) {
  memory.workspace_bytes += LayerStack::workspace_bytes(spec, layers) + sizeof(float) * logits;
  memory.kv_bytes_per_token += bytes_per_token(LayerStack::kv_shapes(layers));
}

ModelShard audit_decoder(std::string_view role, const ModelSpec& spec, size_t logit_rows,
                         Resolution& resolution) {
  const ModelShard shard = first_shard(spec, resolution.config);
  const ModelWeights weights = load_weights(spec.origin, spec.config, shard, nullptr);
  add_layers(spec, weights.layers, logit_rows * shard.vocab_width, resolution.memory);
  resolution.memory.weight_bytes += weights.bytes;
  if (weights.head_is_embedding) {
    resolution.notes.push_back(concat("the ", role, "'s LM head is tied to its embedding"));
  }
  return shard;
}

void audit_head(int logit_rows, Resolution& resolution) {
  const auto [head, spec] = head_spec(resolution.config);
  const ModelShard shard = first_shard(spec, resolution.config);
  const HeadWeights weights = load_head_weights(spec.origin, head, shard, nullptr);
  const size_t rows = std::max(logit_rows, spec.max_logit_rows);
  add_layers(spec, weights.layers, rows * shard.vocab_width, resolution.memory);
  require(resolution.config.device == DeviceKind::kCpu ||
              weights.joined_taps_norm.cols <= kMaxCudaHiddenSize,
          "norm_before_fc asks for a norm of ", weights.joined_taps_norm.cols,
          " values, but the CUDA back end stops at ", kMaxCudaHiddenSize);
  resolution.memory.weight_bytes += weights.bytes;
  resolution.memory.workspace_bytes +=
      size_of(spec.origin.dtype) * spec.max_rows * (weights.fc.cols + 3 * spec.config.hidden_size);
  if (weights.embedding.rows == 0)
    resolution.notes.emplace_back("the drafter borrows the target's embedding");
  if (weights.head.rows == 0)
    resolution.notes.emplace_back("the drafter borrows the target's LM head");
}

}  // namespace

void audit_models(Resolution& resolution) {
  const EngineConfig& config = resolution.config;
  about("model", config.model_folder, [&] {
    const ModelSpec spec = target_spec(config);
    const ModelShard shard = audit_decoder("target", spec, spec.max_logit_rows, resolution);
    resolution.memory.workspace_bytes +=
        sampler_memory_bytes(sampler_options(config, shard), config.ranks) +
        SequenceTables::bytes(config.max_num_seqs, config.max_model_len);
  });
  const SpeculationOptions& speculation = config.speculation;
  if (speculation.lookup) resolution.memory.workspace_bytes += lookup_memory_bytes(config);
  const int passes =
      needs_draft_logits(speculation.rule, speculation.draft_method) ? speculation.max_drafts : 1;
  about("speculative_config.model", speculation.model_folder, [&] {
    if (is_head(speculation.method)) audit_head(passes * config.max_num_seqs, resolution);
    if (speculation.method == DraftMethod::kDraftModel) {
      audit_decoder("draft model", draft_model_spec(config), passes * config.max_num_seqs,
                    resolution);
    }
  });
}

}  // namespace outrider
