outrider_test(distributed SOURCES communicator_test.cc shard_test.cc)
