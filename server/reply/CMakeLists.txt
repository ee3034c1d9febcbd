outrider_library(reply
  SOURCES call_grammar.cc call_reader.cc formats.cc gemma_arguments.cc harmony_grammar.cc
          harmony_parser.cc inline_parser.cc marker_search.cc reply_parser.cc schema_check.cc
          schema_types.cc xml_arguments.cc
  PUBLIC outrider::json)
