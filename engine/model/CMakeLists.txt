outrider_library(model_files
  SOURCES checkpoint.cc config_field.cc model_config.cc pickle.cc pytorch_archive.cc
          rope_config.cc safetensors.cc zip_archive.cc
  PUBLIC outrider::core
  PRIVATE outrider::json_file)

outrider_library(model
  SOURCES batch_buffers.cc decoder.cc decoder_layout.cc kv_cache.cc layer_stack.cc model_shard.cc
          rotation.cc weight_source.cc weights.cc
  CUDA_SOURCES cuda/bookkeeping.cu
  PUBLIC outrider::model_files outrider::ops outrider::sampling)
