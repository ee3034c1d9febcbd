pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)

outrider_library(text
  SOURCES added_tokens.cc bpe.cc byte_level.cc detokenizer.cc json_node.cc json_tape.cc
          listed_tokens.cc normalizer.cc pattern.cc post_processor.cc pre_tokenizer.cc sentencepiece.cc
          stop_matcher.cc token_decoder.cc tokenizer.cc unicode.cc unicode_versions.cc utf8.cc
  PUBLIC outrider::core
  PRIVATE outrider::json_file PkgConfig::PCRE2 PkgConfig::UTF8PROC)
