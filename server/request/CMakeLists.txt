# Needs only the engine's interface, so that tests can put a fake behind it.
outrider_library(request
  SOURCES model_defaults.cc open_request.cc reply_builder.cc request_service.cc served_model.cc
          task_queue.cc text_workers.cc
  PUBLIC outrider::chat outrider::metrics outrider::sampling outrider::text
  PRIVATE outrider::json_file)
