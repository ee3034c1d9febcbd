#pragma once

#include <filesystem>
#include <vector>

#include "outrider/v1/generation.pb.h"

namespace outrider {

// Requests with nothing but their input set.
using Prompts = std::vector<v1::GenerateRequest>;

// Reads text with one prompt on each line, JSON lines, or one JSON list. JSON may have comments
// and trailing commas. Gives at least one prompt.
Prompts read_prompts(const std::filesystem::path& path);

// Turns a text prompt into a user's message, and leaves any other as it is.
void make_chat(v1::GenerateRequest& request);

// The same arguments give the same prompts, and a larger count only adds to them.
Prompts random_prompts(int count, int tokens, int vocab_size);

}  // namespace outrider
