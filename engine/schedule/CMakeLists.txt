outrider_library(schedule
  SOURCES acceptance.cc admission.cc buckets.cc cache_sizes.cc draft_policy.cc drafter_fill.cc
          kv_pages.cc scheduler.cc sequence.cc sliding_pages.cc snapshots.cc state_pool.cc
          step_costs.cc windows.cc
  PUBLIC outrider::sampling)
set_target_properties(outrider_schedule PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
