add_library(outrider_metrics INTERFACE)
add_library(outrider::metrics ALIAS outrider_metrics)
