outrider_library(model_files
  SOURCES checkpoint.cc config_field.cc model_config.cc pickle.cc pytorch_archive.cc
          quoted_name.cc rope_config.cc safetensors.cc weight_files.cc zip_archive.cc
  PUBLIC outrider::core
  PRIVATE outrider::json_file)
set_target_properties(outrider_model_files PROPERTIES UNITY_BUILD_BATCH_SIZE 16)

outrider_library(model
  SOURCES batch_buffers.cc decoder.cc decoder_layout.cc kv_cache.cc layer_stack.cc model_shard.cc
          rotation.cc weight_source.cc weights.cc
  CUDA_SOURCES cuda/bookkeeping.cu
  PUBLIC outrider::model_files outrider::ops outrider::sampling)
