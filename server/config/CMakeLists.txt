pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-cpp)

outrider_library(config
  SOURCES config.cc field.cc keys.cc launch_line.cc relaxed_json.cc setting.cc setting_names.cc
          suggest.cc translation.cc vllm_flags.cc yaml_file.cc
  PUBLIC outrider::core
  PRIVATE outrider::json_file PkgConfig::YAML)
# It runs once, and is slow to optimise.
target_compile_options(outrider_config PRIVATE -O1)
set_target_properties(outrider_config PROPERTIES UNITY_BUILD_BATCH_SIZE 12)
