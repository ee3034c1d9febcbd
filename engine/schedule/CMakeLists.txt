outrider_library(schedule
  SOURCES acceptance.cc draft_policy.cc scheduler.cc sequence.cc step_costs.cc
  PUBLIC outrider::sampling)
