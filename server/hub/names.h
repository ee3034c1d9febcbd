#pragma once

#include <string>
#include <string_view>

namespace outrider {

// Names from the user and from the hub become paths in the cache, so each is checked first.

// "gpt2" or "Qwen/Qwen3-0.6B".
bool is_model_name(std::string_view text);

// A relative path that cannot leave the folder that it is joined to.
bool is_contained_path(std::string_view text);

// In lower-case hexadecimal. A commit is a SHA-1.
bool is_sha1(std::string_view text);
bool is_sha256(std::string_view text);

// Keeps the temporary files of processes apart, even on several hosts.
std::string random_suffix();

}  // namespace outrider
