outrider_library(test_support
  SOURCES backends.cc ranks.cc safetensors_writer.cc temp_folder.cc
  PUBLIC outrider::distributed GTest::gtest GTest::gmock)
