outrider_library(schedule SOURCES scheduler.cc sequence.cc PUBLIC outrider::sampling)
