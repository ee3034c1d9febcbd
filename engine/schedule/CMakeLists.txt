outrider_library(schedule
  SOURCES acceptance.cc buckets.cc draft_policy.cc drafter_fill.cc kv_pages.cc scheduler.cc
          sequence.cc step_costs.cc
  PUBLIC outrider::sampling)
