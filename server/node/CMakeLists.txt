outrider_library(node SOURCES node.cc PUBLIC outrider::commands)
