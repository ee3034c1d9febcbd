#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"

namespace outrider {

using Figures = std::map<std::string, double>;

// A constrained step over an unconstrained one, with random weights and the EAGLE-3 shape beside
// `shape_folder`. Without a tokenizer, the vocabulary is made up.
Figures time_steps(const std::string& shape_folder, const std::string& tokenizer_json);

// Tokens per step of a ChatML model's JSON replies, with forced text as drafts and without. The
// drafter is lookup, beside a draft model if there is one.
Figures count_forced_text(const std::string& model_folder, const std::string& draft_folder);

}  // namespace outrider
