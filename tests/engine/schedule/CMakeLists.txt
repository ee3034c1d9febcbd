outrider_test(schedule
  SOURCES cache_sizes_test.cc draft_policy_test.cc fairness_test.cc kv_pages_test.cc
          paper_device.cc scheduler_test.cc simulation_test.cc snapshots_test.cc windows_test.cc
  LIBRARIES outrider::schedule)
set_target_properties(schedule_test PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
