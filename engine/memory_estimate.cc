#include "engine/memory_estimate.h"

#include "engine/draft/lookup.h"
#include "engine/error_context.h"
#include "engine/ops/cuda/ops.h"
#include "engine/schedule/drafter_traits.h"
#include "engine/step/grammar_masks.h"
#include "engine/step/prompt_scorer.h"
#include "engine/step/sequence_tables.h"
#include "engine/step/specs.h"

namespace outrider {
namespace {

// The estimates are for rank 0, which is as full as any other.
ModelShard first_shard(const ModelSpec& spec, const EngineConfig& config) {
  if (config.device == DeviceKind::kCuda) {
    for (const LayerSpec& layer : spec.config.layers) {
      if (layer.attends()) {
        const int head_dim = layer.attention().head_dim;
        const int rotated = spec.config.rotated_dim(layer.attention());
        require(cuda_supports_head_dim(head_dim), "head_dim is ", head_dim,
                ", but the CUDA back end supports 32, 64, 128, 256 and 512");
        require(rotated % kCudaRotationUnit == 0, "RoPE turns ", rotated,
                " elements of a head, but the CUDA back end needs a multiple of ",
                kCudaRotationUnit);
        continue;
      }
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

// All but their activations.
void add_layers(const ModelSpec& spec, std::span<const Layer> layers, MemoryEstimate& memory) {
  memory.workspace_bytes += RotationTables::bytes(spec.config, spec.max_positions);
  memory.kv_bytes_per_token += bytes_per_token(LayerStack::kv_shapes(spec, layers));
  memory.state_bytes += LayerStack::state_bytes(spec, layers);
}

int draft_logit_rows(const EngineConfig& config) {
  const SpeculationOptions& speculation = config.speculation;
  const bool keeps_all = needs_draft_logits(speculation.rule, speculation.draft_method);
  return config.max_num_seqs * (keeps_all ? speculation.max_drafts : 1);
}

// Adds one model's memory under the limits of a config.
using MemoryPart = std::function<void(const EngineConfig&, MemoryEstimate&)>;

std::shared_ptr<const ModelWeights> check_decoder(std::string_view role, const ModelSpec& spec,
                                                  const ModelShard& shard,
                                                  std::vector<std::string>& notes) {
  auto weights =
      std::make_shared<const ModelWeights>(load_weights(spec.origin, spec.config, shard, nullptr));
  if (weights->head_is_embedding) {
    notes.push_back(concat("the ", role, "'s LM head is tied to its embedding"));
  }
  if (!weights->formats.empty()) {
    notes.push_back(concat("the ", role, "'s weights in memory are ", weights->formats));
  }
  return weights;
}

MemoryPart check_target(const EngineConfig& checked, std::vector<std::string>& notes) {
  const ModelShard shard = first_shard(target_spec(checked), checked);
  const auto weights = check_decoder("target", target_spec(checked), shard, notes);
  return [=](const EngineConfig& config, MemoryEstimate& memory) {
    const ModelSpec spec = target_spec(config);
    const size_t rows = spec.max_logit_rows;
    add_layers(spec, weights->layers, memory);
    const auto activations = LayerStack::activation_bytes(spec, shard, weights->layers, nullptr);
    memory.workspace_bytes += activations.total();
    memory.scratch_bytes = activations.scratch;
    // Only the target's sliding layers have a pool of their own.
    const SlidingKv sliding = sliding_kv(LayerStack::kv_shapes(spec, weights->layers));
    memory.kv_bytes_per_token -= sliding.bytes_per_token;
    memory.sliding_bytes_per_token = sliding.bytes_per_token;
    memory.window = sliding.window;
    memory.is_quantized = !weights->formats.empty();
    memory.weight_bytes += weights->bytes;
    memory.embedding_bytes += weights->embedding.bytes();
    memory.workspace_bytes +=
        rows * (size_of(config.dtype) * spec.config.hidden_size + sizeof(Logprobs)) +
        sampler_memory_bytes(sampler_options(config, shard), config.ranks) +
        SequenceTables::bytes(config.max_num_seqs, config.max_model_len, sliding.window > 0) +
        GrammarMasks::device_bytes(config, shard.vocab) + PromptScorer::device_bytes(spec) +
        (config.speculation.lookup ? lookup_memory_bytes(config) : 0);
  };
}

MemoryPart check_draft_model(const EngineConfig& checked, std::vector<std::string>& notes) {
  const ModelShard shard = first_shard(draft_model_spec(checked), checked);
  const auto weights = check_decoder("draft model", draft_model_spec(checked), shard, notes);
  return [=](const EngineConfig& config, MemoryEstimate& memory) {
    const size_t rows = draft_logit_rows(config);
    const ModelSpec spec = draft_model_spec(config);
    add_layers(spec, weights->layers, memory);
    memory.workspace_bytes +=
        LayerStack::activation_bytes(spec, shard, weights->layers, nullptr).total() +
        sizeof(float) * rows * shard.vocab_width;
    memory.weight_bytes += weights->bytes;
    memory.embedding_bytes += weights->embedding.bytes();
  };
}

MemoryPart check_head(const EngineConfig& checked, std::vector<std::string>& notes) {
  const HeadSpec head = head_spec(checked);
  const ModelShard shard = first_shard(head.model, checked);
  const auto weights = std::make_shared<const HeadWeights>(
      load_head_weights(head.model.origin, head.head, shard, nullptr));
  require(
      checked.device == DeviceKind::kCpu || weights->joined_taps_norm.cols <= kMaxCudaHiddenSize,
      "norm_before_fc asks for a norm of ", weights->joined_taps_norm.cols,
      " values, but the CUDA back end stops at ", kMaxCudaHiddenSize);
  if (weights->embedding.rows == 0)
    notes.emplace_back("the drafter borrows the target's embedding");
  if (weights->head.rows == 0) notes.emplace_back("the drafter borrows the target's LM head");
  return [=](const EngineConfig& config, MemoryEstimate& memory) {
    const ModelSpec spec = head_spec(config, head.head).model;
    const bool selects = head.head.selector.top_k > 0;
    const size_t sparse_rows = selects || weights->head_ids ? draft_logit_rows(config) : 0;
    const size_t rows = std::max(draft_logit_rows(config), spec.max_logit_rows) + sparse_rows;
    // The selector's top lists keep nearly what a sampler does.
    if (selects) {
      memory.workspace_bytes += sampler_memory_bytes(sampler_options(config, shard), config.ranks);
    }
    add_layers(spec, weights->layers, memory);
    const size_t activations =
        LayerStack::activation_bytes(spec, shard, weights->layers, nullptr).total();
    if (activations > memory.scratch_bytes) memory.workspace_bytes += activations;
    memory.workspace_bytes += sizeof(float) * rows * shard.vocab_width;
    memory.weight_bytes += weights->bytes;
    memory.embedding_bytes += weights->embedding.bytes();
    const size_t tapped_rows = std::max(spec.max_rows, target_spec(config).max_rows);
    memory.workspace_bytes +=
        size_of(config.dtype) * tapped_rows * (weights->fc.cols + 3 * spec.config.hidden_size);
  };
}

}  // namespace

MemoryModel check_models(const EngineConfig& config, std::vector<std::string>& notes) {
  std::vector<MemoryPart> parts;
  naming_model("model", config.model_folder, [&] { parts.push_back(check_target(config, notes)); });
  const SpeculationOptions& speculation = config.speculation;
  naming_model("speculative_config.model", speculation.model_folder, [&] {
    if (is_head(speculation.method)) parts.push_back(check_head(config, notes));
    if (speculation.method == DraftMethod::kDraftModel) {
      parts.push_back(check_draft_model(config, notes));
    }
  });
  return [parts = std::move(parts)](const EngineConfig& limits) {
    MemoryEstimate memory;
    for (const MemoryPart& part : parts) part(limits, memory);
    return memory;
  };
}

}  // namespace outrider
