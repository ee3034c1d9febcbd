#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace outrider {

enum class Support : uint8_t {
  kHonoured,
  kWithoutEffect,  // accepted, with a line in the log
  kUnsupported,    // refused, with what to do instead
};

// What follows a flag on the command line.
enum class Arity : uint8_t { kSwitch, kValue, kList };

// A flag of `vllm serve`, or a key of its speculative_config.
struct VllmFlag {
  std::string name;  // as a key: "pipeline_parallel_size", "speculative_config.subfolder"
  Support support = Support::kHonoured;
  Arity arity = Arity::kSwitch;
  std::string key;  // of an honoured flag: our name for it
  // Of an unsupported flag: the values that ask for nothing. "@KEY" stands for that key's value.
  std::vector<std::string> harmless_values;
  std::string_view advice;
};

// Every flag of vLLM 0.35's, and those of earlier versions that are still common.
const std::vector<VllmFlag>& vllm_flags();

// The name behind a short form, such as "tp". Empty if there is none.
std::string_view expand_short_flag(std::string_view letters);

// Our spelling of one of vLLM's values for a key. Any other value comes back as it is.
std::string_view respell_value(std::string_view key, std::string_view value);

// The table, for `outrider help vllm`.
std::string describe_vllm_flags();

}  // namespace outrider
