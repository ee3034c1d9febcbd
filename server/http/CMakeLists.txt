add_library(outrider_http INTERFACE)
add_library(outrider::http ALIAS outrider_http)
