# Mends the places where XGrammar 0.2.9 would let through a reply that its schema forbids.
# tests/server/agents/test_structured_output.py finds each of them again if its fix is lost.

# Replaces each `old` in a file of cpp/ by its `new`: mend_xgrammar(FILE old new [old new ...]).
function(mend_xgrammar name)
  set(file ${xgrammar_dir}/cpp/${name})
  if(NOT EXISTS ${file}.original)
    file(COPY_FILE ${file} ${file}.original)
  endif()
  file(READ ${file}.original text)
  foreach(old RANGE 1 ${ARGC} 2)
    math(EXPR new "${old} + 1")
    if(new LESS ARGC)
      string(REPLACE "${ARGV${old}}" "${ARGV${new}}" text "${text}")
    endif()
  endforeach()
  file(WRITE ${file}.mended "// Modified by Outrider's cmake/xgrammar_fixes.cmake.\n${text}")
  file(COPY_FILE ${file}.mended ${file} ONLY_IF_DIFFERENT)
endfunction()

mend_xgrammar(json_schema_converter.cc
  # A string with a bound on its length could hold control characters.
  [[{'\r', '\r'}, {'\n', '\n'}}, true)]] [[{0, 0x1f}}, true)]]
  # A pattern that needs this fallback could hold bare quotes. A warning refuses it.
  [[return AddSubGrammar(Grammar::FromEBNF(RegexToEBNF(regex)))]]
  [[if (json_string) XGRAMMAR_LOG(WARNING) << "the pattern " << regex;
    return AddSubGrammar(Grammar::FromEBNF(RegexToEBNF(regex)))]])

mend_xgrammar(converter_ext/gemma.cc
  # The delimiter of strings is a special token, so it has the mark of engine/grammar/xgrammar.h.
  [[kGemmaStringDelim = "<|]] [[kGemmaStringDelim = "\001<|]]
  # Without that mark a string holds no special token, and its length is then easy to bound.
  [[push_back(GemmaToolCallingConverter::kGemmaStringDelim)]] [[push_back("\001")]]
  [[WarnDroppedLengthConstraints(spec, rule_name);]]
  [[if (has_user_excludes_) WarnDroppedLengthConstraints(spec, rule_name);
    const int32_t character = builder_.AddCharacterClass({{1, 1}}, true);
    return GemmaString(Repeat(rule_name + "_characters", character, spec.min_length, spec.max_length));]]
  # A pattern that needs this fallback could hold the delimiter. The built-in formats cannot.
  [[if (spec.pattern.has_value()) {]]
  [[if (spec.pattern.has_value()) {
    if (!GrammarFSMBuilder::Regex(*spec.pattern, false).IsOk()) XGRAMMAR_LOG(WARNING) << "the pattern " << *spec.pattern;]])

# Skipping an optional group led to its last state, and on from there: a(\.\d+)? matched a7.
mend_xgrammar(fsm.cc
  [[FSMWithStartEnd::Optional() const {]]
  [[FSMWithStartEnd::Optional() const {
    return Union({*this, FSMWithStartEnd(FSM(1), 0, {0}, false)});]])

# Likewise a further repetition: (ab+|c){2,} matched ccb.
mend_xgrammar(fsm_builder.cc
  [[// Handling {n,}]]
  [[if (!has_upper_bound) {
      std::vector<FSMWithStartEnd> copies(state.lower_bound, child);
      copies.push_back(child.Star());
      return ResultOk(FSMWithStartEnd::Concat(copies));
    }]])
