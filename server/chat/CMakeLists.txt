add_library(outrider_chat INTERFACE)
add_library(outrider::chat ALIAS outrider_chat)
