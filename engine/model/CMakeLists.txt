outrider_library(model_config
  SOURCES model_config.cc rope_config.cc families/family.cc families/gemma4.cc
          families/gpt_oss.cc families/granite_moe.cc
          families/llama.cc families/mimo.cc families/mistral.cc families/qwen2.cc families/qwen3.cc
          families/qwen3_5.cc families/qwen3_moe.cc families/smollm3.cc
  PUBLIC outrider::checkpoint)
set_target_properties(outrider_model_config PROPERTIES UNITY_BUILD_BATCH_SIZE 16)

outrider_library(model
  SOURCES batch_buffers.cc decoder.cc layer.cc layer_stack.cc model_shard.cc rotation.cc
          shard_loader.cc stream.cc weights.cc blocks/attention.cc blocks/delta_net.cc
          blocks/embedding_gate.cc blocks/expert_weights.cc blocks/experts.cc blocks/mlp.cc
          blocks/parallel_experts.cc
  CUDA_SOURCES cuda/bookkeeping.cu
  PUBLIC outrider::cache outrider::model_config outrider::sampling outrider::weight_source)
set_target_properties(outrider_model PROPERTIES UNITY_BUILD_BATCH_SIZE 16)
