outrider_test(model_files
  SOURCES checkpoint_test.cc model_config_test.cc
  LIBRARIES outrider::model_files)
