outrider_test(core SOURCES device_test.cc dtype_test.cc host_limits_test.cc)
