outrider_library(reply
  SOURCES call_grammar.cc call_reader.cc formats.cc marker_search.cc reply_parser.cc
          schema_check.cc schema_types.cc xml_arguments.cc
  PUBLIC outrider::json)
