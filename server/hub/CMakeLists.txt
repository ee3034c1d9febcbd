find_package(CURL 7.85 REQUIRED)
find_package(OpenSSL REQUIRED)

outrider_library(hub
  SOURCES cache.cc http.cc model_files.cc model_folder.cc model_overlay.cc model_stamps.cc names.cc
          partial_file.cc progress.cc repository.cc settings.cc
  PUBLIC outrider::core
  PRIVATE outrider::json_file outrider::checkpoint CURL::libcurl OpenSSL::Crypto
          spdlog::spdlog)
set_target_properties(outrider_hub PROPERTIES UNITY_BUILD_BATCH_SIZE 12)
