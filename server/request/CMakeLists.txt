# Needs only the engine's interface, so that tests can put a fake behind it.
outrider_library(request
  SOURCES constraint.cc grammar_workers.cc model_defaults.cc open_request.cc prepare.cc
          prompt_tokens.cc reply_builder.cc request_service.cc served_model.cc task_queue.cc
          text_workers.cc tool_offer.cc unread_replies.cc
  PUBLIC outrider::chat outrider::grammar outrider::metrics outrider::sampling outrider::text
  PRIVATE outrider::json_file)
set_target_properties(outrider_request PROPERTIES UNITY_BUILD_BATCH_SIZE 16)
