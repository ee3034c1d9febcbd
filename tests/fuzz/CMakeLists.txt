# outrider_fuzzer(NAME LIBRARY...) builds NAME.cc into tests/fuzz_NAME in the build folder. That is
# a libFuzzer program under scripts/fuzz, and in any other build one that replays the files given.
function(outrider_fuzzer name)
  add_executable(fuzz_${name} ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE outrider::fuzz_driver ${ARGN})
  set_target_properties(fuzz_${name} PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

outrider_library(fuzz_driver SOURCES driver.cc PUBLIC outrider::core)
if(OUTRIDER_SANITIZER STREQUAL fuzzer)
  target_compile_definitions(outrider_fuzz_driver PRIVATE OUTRIDER_WITH_LIBFUZZER)
  target_link_options(outrider_fuzz_driver INTERFACE -fsanitize=fuzzer)
endif()

outrider_fuzzer(safetensors outrider::checkpoint)
outrider_fuzzer(pytorch_archive outrider::checkpoint)
outrider_fuzzer(tokenizer outrider::text)
outrider_fuzzer(template outrider::chat)
outrider_fuzzer(messages outrider::rank_messages)
outrider_fuzzer(reply outrider::reply_outline)
outrider_fuzzer(json outrider::json)
outrider_fuzzer(schema outrider::reply)
outrider_fuzzer(config outrider::config)
outrider_fuzzer(quantization outrider::checkpoint outrider::test_support)
