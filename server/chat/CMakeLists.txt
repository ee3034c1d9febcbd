pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

# Only the first batch parses the JSON library.
outrider_library(chat
  SOURCES chat_template.cc format_probe.cc history.cc template_files.cc template_variables.cc
          tool_text.cc jinja/json_reader.cc
          jinja/expression_parser.cc jinja/lexer.cc jinja/literals.cc jinja/parser.cc
          jinja/support.cc
          jinja/access.cc jinja/comparison.cc jinja/invocation.cc jinja/marked_text.cc
          jinja/operators.cc jinja/printer.cc jinja/strings.cc jinja/value.cc
          jinja/evaluator.cc jinja/filters.cc jinja/globals.cc jinja/json_writer.cc
          jinja/list_filters.cc jinja/markup.cc jinja/methods.cc jinja/predicates.cc
          jinja/renderer.cc
  PUBLIC outrider::reply
  PRIVATE outrider::json_file PkgConfig::UTF8PROC)
set_target_properties(outrider_chat PROPERTIES UNITY_BUILD_BATCH_SIZE 11)
