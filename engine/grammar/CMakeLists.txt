outrider_library(grammar
  SOURCES compile.cc compile_process.cc compiler.cc matcher.cc structural_tag.cc xgrammar.cc
  PUBLIC outrider::distributed
  PRIVATE xgrammar nlohmann_json::nlohmann_json)
target_link_libraries(xgrammar INTERFACE $<LINK_ONLY:outrider::grammar>)  # for its log
