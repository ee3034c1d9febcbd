#include "engine/step/specs.h"

#include <algorithm>

#include "engine/schedule/drafter_traits.h"

namespace outrider {
namespace {

ModelSpec common_spec(const EngineConfig& config, const std::string& folder, ModelConfig model) {
  return {.origin = {folder, config.load_format == LoadFormat::kRandom, config.dtype,
                     config.quantization == Quantization::kFp8},
          .config = std::move(model),
          .vocab_size = config.vocab_size,
          .replicates_embedding = config.replicates_embeddings,
          .has_fp8_kv = config.kv_cache_dtype == KvCacheType::kFp8};
}

size_t branch_bytes(const ModelSpec& spec) {
  return size_of(spec.origin.dtype) * spec.max_rows * spec.config.hidden_size;
}

// A drafter was trained with a cap of its own or with none, whatever the target has.
float draft_soft_cap(const EngineConfig& config) {
  if (is_head(config.speculation.method)) return head_spec(config).model.config.logit_soft_cap;
  if (config.speculation.method != DraftMethod::kDraftModel) return 0;
  return draft_model_spec(config).config.logit_soft_cap;
}

}  // namespace

ModelSpec target_spec(const EngineConfig& config) {
  ModelSpec spec = common_spec(config, config.model_folder, read_model_config(config.model_folder));
  spec.max_positions = config.max_model_len;
  spec.max_slots = config.max_num_seqs;
  spec.max_decode_rows = config.speculation.max_drafts + 1;
  spec.max_logit_rows = spec.max_slots * spec.max_decode_rows;
  spec.max_rows = spec.max_logit_rows + config.max_num_batched_tokens;
  spec.holds_logits = true;
  return spec;
}

ModelSpec draft_model_spec(const EngineConfig& config) {
  const std::string& folder = config.speculation.model_folder;
  ModelSpec spec = common_spec(config, folder, read_model_config(folder));
  // Made-up weights can be as wide as a target that has no tokenizer to say where its padding
  // starts.
  if (config.load_format == LoadFormat::kRandom) {
    spec.config.vocab_size = std::max(spec.config.vocab_size, config.vocab_size);
  }
  spec.origin.quantizes |= config.speculation.quantization == DraftQuantization::kFp8;
  spec.max_positions = config.max_draft_len;
  spec.max_logit_rows = config.max_num_seqs;
  spec.max_rows = std::max(kFirstPassRows * config.max_num_seqs, config.max_num_batched_tokens);
  return spec;
}

HeadSpec head_spec(const EngineConfig& config) {
  const ModelConfig target = read_model_config(config.model_folder);
  return head_spec(config, read_head_config(config.speculation, target, config.load_format));
}

HeadSpec head_spec(const EngineConfig& config, const HeadConfig& head) {
  const ModelSpec target = target_spec(config);
  ModelSpec spec = common_spec(config, config.speculation.model_folder, head.decoder);
  spec.origin.quantizes |= config.speculation.quantization == DraftQuantization::kFp8;
  spec.has_context_passes = !head.is_assistant;
  spec.max_positions = config.max_model_len;
  spec.max_logit_rows =
      config.max_num_seqs * (head.block_rows > 0 ? config.speculation.max_drafts : 1);
  spec.max_rows = head.is_assistant
                      ? config.max_num_seqs
                      : std::max(target.max_rows, config.max_num_seqs * head.block_rows);
  if (head.block_rows > 0 || head.decoder.layer_count() == 1) {
    spec.max_completed_rows = config.max_num_seqs * std::max(1, head.block_rows);
  }
  return {head, spec};
}

SamplerOptions sampler_options(const EngineConfig& config, const ModelShard& shard) {
  return {.vocab_size = config.vocab_size,
          .shard = shard.vocab,
          .max_slots = config.max_num_seqs,
          .max_sequences = config.max_num_seqs,
          .max_drafts = config.speculation.max_drafts,
          .rule = config.speculation.rule,
          .draft_method = config.speculation.draft_method};
}

SamplerOptions capped_sampler_options(const EngineConfig& config, const Decoder& target) {
  SamplerOptions options = sampler_options(config, target.shard());
  options.soft_cap = target.spec().config.logit_soft_cap;
  options.draft_soft_cap = draft_soft_cap(config);
  return options;
}

size_t max_reduce_bytes(const EngineConfig& config) {
  const size_t target = branch_bytes(target_spec(config));
  if (is_head(config.speculation.method))
    return std::max(target, branch_bytes(head_spec(config).model));
  if (config.speculation.method != DraftMethod::kDraftModel) return target;
  return std::max(target, branch_bytes(draft_model_spec(config)));
}

}  // namespace outrider
