# Other builds compile this only for clang-tidy.
add_library(grpc_annotations OBJECT EXCLUDE_FROM_ALL grpc_annotations.cc)
if(OUTRIDER_SANITIZER STREQUAL thread)
  foreach(program outrider server_test)
    target_link_libraries(${program} PRIVATE grpc_annotations)
  endforeach()
endif()
