# The static library `xgrammar`, built from XGrammar's source package on PyPI, which pip fetches
# once for each build folder. Only engine/grammar/ includes its headers.

set(xgrammar_version 0.2.9)
set(xgrammar_sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)
set(OUTRIDER_XGRAMMAR_ARCHIVE "$ENV{OUTRIDER_XGRAMMAR_ARCHIVE}" CACHE FILEPATH
    "xgrammar-${xgrammar_version}.tar.gz, for a build without a network")

function(download_xgrammar folder)
  set(requirements ${folder}/requirements.txt)
  file(WRITE ${requirements} "xgrammar==${xgrammar_version} --hash=sha256:${xgrammar_sha256}\n")
  message(STATUS "Downloading XGrammar ${xgrammar_version}")
  execute_process(
    COMMAND python3 -m pip download --quiet --disable-pip-version-check --no-deps
            --no-binary xgrammar --require-hashes --requirement ${requirements} --dest ${folder}
    RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "python3 -m pip could not download XGrammar (${status}):\n${output}\n"
            "Without a network, set OUTRIDER_XGRAMMAR_ARCHIVE to the path of "
            "xgrammar-${xgrammar_version}.tar.gz, the source package on PyPI.")
  endif()
endfunction()

# Sets xgrammar_dir to the unpacked sources.
function(fetch_xgrammar)
  set(folder ${PROJECT_BINARY_DIR}/xgrammar)
  set(name xgrammar-${xgrammar_version})
  set(xgrammar_dir ${folder}/${name} PARENT_SCOPE)
  set(stamp ${folder}/${xgrammar_sha256}.unpacked)
  if(EXISTS ${stamp})
    return()
  endif()
  if(OUTRIDER_XGRAMMAR_ARCHIVE)
    cmake_path(ABSOLUTE_PATH OUTRIDER_XGRAMMAR_ARCHIVE OUTPUT_VARIABLE archive)
    if(NOT EXISTS ${archive})
      message(FATAL_ERROR "OUTRIDER_XGRAMMAR_ARCHIVE is ${archive}, which does not exist")
    endif()
  else()
    download_xgrammar(${folder})
    set(archive ${folder}/${name}.tar.gz)
  endif()
  file(SHA256 ${archive} found)
  if(NOT found STREQUAL xgrammar_sha256)
    message(FATAL_ERROR "${archive} is not ${name}.tar.gz: its SHA-256 is ${found}, "
            "not ${xgrammar_sha256}")
  endif()
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${folder}
       PATTERNS ${name}/cpp ${name}/include ${name}/LICENSE ${name}/NOTICE ${name}/3rdparty/picojson
                ${name}/3rdparty/dlpack/include ${name}/3rdparty/dlpack/LICENSE)
  file(TOUCH ${stamp})
endfunction()

fetch_xgrammar()
include(${CMAKE_CURRENT_LIST_DIR}/xgrammar_fixes.cmake)

# Its own CMake file would add Python bindings, -Werror and link-time optimisation.
file(GLOB_RECURSE xgrammar_sources ${xgrammar_dir}/cpp/*.cc)
list(FILTER xgrammar_sources EXCLUDE REGEX /cpp/tvm_ffi/)
add_library(xgrammar STATIC ${xgrammar_sources})
target_include_directories(xgrammar SYSTEM
  PUBLIC ${xgrammar_dir}/include ${xgrammar_dir}/3rdparty/dlpack/include
  PRIVATE ${xgrammar_dir}/3rdparty/picojson)
# engine/grammar/diagnostics.cc receives its errors and warnings.
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_LOG_CUSTOMIZE=1
                                            XGRAMMAR_ENABLE_INTERNAL_CHECK=0)
target_compile_options(xgrammar PRIVATE -w)
target_link_libraries(xgrammar PRIVATE Threads::Threads)
# It is written in C++17, and as C++20 clang refuses it.
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17)
# Unity batches share the parsing of headers. One file repeats a name of another.
set_target_properties(xgrammar PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8
                                          EXPORT_COMPILE_COMMANDS OFF)
set_source_files_properties(${xgrammar_dir}/cpp/json_schema_converter.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
