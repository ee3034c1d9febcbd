cmake_minimum_required(VERSION 3.25)
project(verify_drafts LANGUAGES CXX)

find_package(outrider 0.1 REQUIRED)

add_executable(verify_drafts main.cc)
target_link_libraries(verify_drafts PRIVATE outrider::sampling)
if(OUTRIDER_WITH_CUDA)
  target_sources(verify_drafts PRIVATE cuda/own_stream.cc)
  target_link_libraries(verify_drafts PRIVATE CUDA::cudart_static)
endif()
