#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace outrider {

struct Workload {
  using Work = std::function<void()>;

  std::string name;
  int size = 0;                      // a large request's, in bytes of text or in tokens
  std::function<Work(int)> prepare;  // makes the input of a size, which is not measured
};

// Each is ordinary input and then the worst that we know.
std::vector<Workload> tokenizer_workloads(const std::filesystem::path& tokenizer_json);
std::vector<Workload> stop_workloads();
std::vector<Workload> lookup_workloads();

}  // namespace outrider
