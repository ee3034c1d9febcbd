foreach(folder text json reply chat hub config metrics request access grpc http commands)
  add_subdirectory(${folder})
endforeach()
add_subdirectory(node)

find_package(OpenSSL REQUIRED)
add_executable(outrider main.cc)
target_link_libraries(outrider PRIVATE outrider::commands outrider::node OpenSSL::Crypto)
set_target_properties(outrider PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
