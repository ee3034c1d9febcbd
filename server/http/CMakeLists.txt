find_package(Boost 1.81 REQUIRED CONFIG)
find_package(OpenSSL REQUIRED)

# A library of its own, so that Asio and Beast are compiled once and only with what needs them.
outrider_library(http_transport
  SOURCES transport/channel.cc transport/connection.cc transport/framing.cc transport/listener.cc
  PUBLIC outrider::access
  PRIVATE outrider::network Boost::headers OpenSSL::SSL spdlog::spdlog)
# After inlining, GCC 12 reports Asio's fences as unsupported under ThreadSanitizer.
target_compile_options(outrider_http_transport PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)

# The playground is embedded in the program.
foreach(kind html css js)
  set(file ${CMAKE_CURRENT_SOURCE_DIR}/playground/playground.${kind})
  file(READ ${file} playground_${kind})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
configure_file(playground/files.h.in generated/playground-files.h @ONLY)

outrider_library(http
  SOURCES api/backlog.cc api/block_format.cc api/completion.cc api/errors.cc api/fields.cc
          api/parts.cc api/unknown_fields.cc origin.cc routes.cc
          anthropic/message_format.cc anthropic/messages.cc
          openai/choices_format.cc openai/completions.cc openai/errors.cc openai/logprobs.cc
          openai/messages.cc openai/response_format.cc openai/response_tools.cc
          openai/responses.cc openai/timing.cc openai/tokens.cc
  PUBLIC outrider::http_transport outrider::request
  PRIVATE spdlog::spdlog)
target_compile_definitions(outrider_http PRIVATE "OUTRIDER_VERSION=\"${PROJECT_VERSION}\"")
target_include_directories(outrider_http PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
set_target_properties(outrider_http PROPERTIES UNITY_BUILD_BATCH_SIZE 10)
