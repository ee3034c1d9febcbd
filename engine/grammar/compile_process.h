#pragma once

// XGrammar cannot stop a compilation, and some need minutes or gigabytes. So each runs in a process
// of its own, which is killed at its limits.

#include <functional>

#include "engine/grammar/grammar.h"

namespace outrider {

struct GrammarLimits {
  // For one compilation.
  double cpu_seconds = 10;
  size_t memory_bytes = size_t{1} << 30;
  size_t image_bytes = size_t{64} << 20;
  double trial_mask_seconds = 0.25;  // for any one mask of a short made-up reply
  // For all together.
  int processes = 4;
  size_t cache_bytes = size_t{128} << 20;
};

// The first argument by which run_rank() knows a compiling process.
inline constexpr const char* kCompileArgument = "grammar";

// Blocks, and polls `cancelled` if there is one. Throws kInvalidArgument if the grammar is at
// fault, and another code if a second try may succeed.
GrammarImage compile_in_process(const GrammarSpec& spec, const Vocabulary& vocabulary,
                                std::vector<std::string> rank_command, const GrammarLimits& limits,
                                const std::function<bool()>& cancelled);

// That process's main function. Takes the arguments after kCompileArgument.
int run_compile_process(const std::vector<std::string>& arguments);

}  // namespace outrider
