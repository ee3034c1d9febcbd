add_subdirectory(ops)
add_subdirectory(model)
add_subdirectory(draft)
add_subdirectory(schedule)
add_subdirectory(step)

outrider_library(engine
  SOURCES audit.cc engine.cc resolve.cc ranks/messages.cc ranks/rank_group.cc ranks/rank_main.cc
  PUBLIC outrider::schedule outrider::step)
