add_subdirectory(grammar)
add_subdirectory(ops)
add_subdirectory(checkpoint)
add_subdirectory(cache)
add_subdirectory(model)
add_subdirectory(draft)
add_subdirectory(schedule)
add_subdirectory(step)

# Apart from the rest, so that a fuzzer needs only this.
outrider_library(rank_messages
  SOURCES nodes/node_messages.cc ranks/messages.cc
  PUBLIC outrider::core)

outrider_library(nodes
  SOURCES nodes/node_facts.cc nodes/node_link.cc nodes/remote_nodes.cc nodes/wiring.cc
  PUBLIC outrider::network outrider::rank_messages
  PRIVATE outrider::checkpoint spdlog::spdlog)

outrider_library(engine
  SOURCES engine.cc fit.cc memory_estimate.cc resolve.cc ranks/grammar_shipments.cc ranks/local_ranks.cc
          ranks/rank_group.cc ranks/rank_main.cc ranks/watchdog.cc
  PUBLIC outrider::nodes outrider::schedule outrider::step
  PRIVATE spdlog::spdlog)
