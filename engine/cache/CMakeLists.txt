outrider_library(cache SOURCES kv_cache.cc PUBLIC outrider::core)
