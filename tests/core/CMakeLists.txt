outrider_test(core SOURCES device_test.cc dtype_test.cc)
