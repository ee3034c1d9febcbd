outrider_library(checkpoint
  SOURCES checkpoint.cc config_field.cc pickle.cc pytorch_archive.cc quoted_name.cc safetensors.cc
          weight_files.cc zip_archive.cc formats/quantization_config.cc
  PUBLIC outrider::core
  PRIVATE outrider::json_file)
set_target_properties(outrider_checkpoint PROPERTIES UNITY_BUILD_BATCH_SIZE 16)

# Apart from the rest, so that the fuzzers and the hub need no ops.
outrider_library(weight_source
  SOURCES random_weights.cc uploader.cc weight_source.cc formats/four_bit_rows.cc formats/fp8.cc
          formats/stored_four_bit.cc
  PUBLIC outrider::checkpoint outrider::ops)
