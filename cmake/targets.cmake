# outrider_library(NAME SOURCES ... [CUDA_SOURCES ...] [PUBLIC ...] [PRIVATE ...] [CUDA_PRIVATE ...])
# defines outrider_NAME, also known as outrider::NAME. The CUDA_ lists count only in a CUDA build.
# Its C++ sources compile, and are linted, as one unit per batch, since parsing headers is most of
# the time; so names at file scope must differ between them.
function(outrider_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;CUDA_SOURCES;PUBLIC;PRIVATE;CUDA_PRIVATE")
  add_library(outrider_${name} STATIC ${arg_SOURCES})
  add_library(outrider::${name} ALIAS outrider_${name})
  set_target_properties(outrider_${name} PROPERTIES EXPORT_NAME ${name}
                        UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)
  target_link_libraries(outrider_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  if(OUTRIDER_WITH_CUDA AND arg_CUDA_SOURCES)
    target_sources(outrider_${name} PRIVATE ${arg_CUDA_SOURCES})
    target_link_libraries(outrider_${name} PRIVATE CUDA::cudart_static ${arg_CUDA_PRIVATE})
  endif()
endfunction()

# outrider_test(NAME SOURCES ... LIBRARIES ...) defines the GoogleTest program tests/NAME_test in
# the build folder. It is built in batches too.
function(outrider_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE outrider::test_support GTest::gtest_main
                                             ${arg_LIBRARIES})
  target_compile_options(${name}_test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  set_target_properties(${name}_test PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests
                        UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 4)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
endfunction()
