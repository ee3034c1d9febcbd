# Language standard, warnings, sanitizers and the compiler cache.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()

# Argument structs leave fields to their defaults on purpose. GCC 12 reports -Wrestrict inside
# std::string's own operator+.
set(OUTRIDER_CXX_OPTIONS -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND OUTRIDER_CXX_OPTIONS -Wno-restrict)
endif()
# A multiply and an add fuse only where the source says so. Otherwise two inlined copies of one
# expression could round differently, and a row's bits would depend on the code path it took.
list(APPEND OUTRIDER_CXX_OPTIONS -ffp-contract=off)
set(OUTRIDER_CUDA_OPTIONS --fmad=false --expt-relaxed-constexpr -lineinfo -Xcompiler=-Wall)
if(OUTRIDER_WERROR)
  list(APPEND OUTRIDER_CXX_OPTIONS -Werror)
  list(APPEND OUTRIDER_CUDA_OPTIONS --Werror=all-warnings -Xcompiler=-Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${OUTRIDER_CXX_OPTIONS}>"
                    "$<$<COMPILE_LANGUAGE:CUDA>:${OUTRIDER_CUDA_OPTIONS}>")

# scripts/sanitize and scripts/fuzz set this, each in a build folder of its own.
set(OUTRIDER_SANITIZER "" CACHE STRING "Instrument the C++ code: address, thread or fuzzer")
if(OUTRIDER_SANITIZER)
  set(flags_for_address -fsanitize=address,undefined)
  set(flags_for_thread -fsanitize=thread)
  set(flags_for_fuzzer ${flags_for_address} -fsanitize=fuzzer-no-link
                       -fprofile-instr-generate -fcoverage-mapping)
  set(flags ${flags_for_${OUTRIDER_SANITIZER}})
  if(NOT flags)
    message(FATAL_ERROR "OUTRIDER_SANITIZER must be address, thread or fuzzer")
  endif()
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -fno-omit-frame-pointer -DNDEBUG -D_GLIBCXX_ASSERTIONS")
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${flags};-fno-sanitize-recover=undefined>")
  add_compile_definitions(OUTRIDER_WITH_SANITIZER)
  add_link_options(${flags})
endif()
