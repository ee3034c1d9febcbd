find_package(Protobuf REQUIRED GLOBAL)
find_package(gRPC CONFIG REQUIRED GLOBAL)

set(generated ${CMAKE_CURRENT_BINARY_DIR})
set(protos outrider/v1/generation.proto grpc/health/v1/health.proto
           grpc/reflection/v1alpha/reflection.proto grpc/reflection/v1/reflection.proto)
set(sources "")
foreach(proto IN LISTS protos)
  string(REGEX REPLACE "\\.proto$" "" stem ${generated}/${proto})
  list(APPEND sources ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
endforeach()

# generation.desc lets a client build its messages without generated code.
add_custom_command(
  OUTPUT ${sources} ${generated}/generation.desc
  COMMAND protobuf::protoc --proto_path=. --cpp_out=${generated} --grpc_out=${generated}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
          --descriptor_set_out=${generated}/generation.desc ${protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS ${protos}
  COMMENT "Generating the gRPC messages and stubs"
  VERBATIM)

outrider_library(proto SOURCES ${sources} PUBLIC gRPC::grpc++ protobuf::libprotobuf)
target_include_directories(outrider_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_compile_options(outrider_proto PRIVATE -w)
set_target_properties(outrider_proto PROPERTIES UNITY_BUILD OFF)
