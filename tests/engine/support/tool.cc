#include "tests/engine/support/tool.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "core/backend.h"
#include "core/cpu/host_limits.h"
#include "core/cpu/thread_pool.h"
#include "core/error.h"
#include "distributed/rank_process.h"
#include "engine/ranks/rank_main.h"

namespace outrider {
namespace {

void run(const Tool& tool, Arguments arguments) {
  std::string usage = "usage:";
  for (const std::string& name : tool.parameters) usage += " " + name;
  require(arguments.size() >= tool.parameters.size(), usage);
  const Placement placement(arguments,
                            std::ranges::find(tool.parameters, "DEVICE") - tool.parameters.begin());
  if (arguments.size() > tool.parameters.size()) {
    const Arguments appended(arguments.begin() + std::ssize(tool.parameters), arguments.end());
    return tool.run_rank(arguments, placement, join_ranks(appended).peers);
  }
  arguments.insert(arguments.begin(), "/proc/self/exe");
  const std::vector<int> gpus(placement.device == DeviceKind::kCuda ? placement.ranks : 0, 0);
  for (RankProcess& rank : spawn_ranks(arguments, connect_local_ranks(placement.ranks), gpus)) {
    ensure(rank.wait(std::chrono::minutes(10)) == 0, rank.control().peer(), " failed");
  }
}

}  // namespace

Placement::Placement(const Arguments& arguments, size_t first)
    : device(arguments[first] == "cuda" ? DeviceKind::kCuda : DeviceKind::kCpu),
      ranks(std::stoi(arguments[first + 2])) {
  for (const DType candidate : {DType::kBFloat16, DType::kFloat16}) {
    if (name_of(candidate) == arguments[first + 1]) dtype = candidate;
  }
  require(name_of(dtype) == arguments[first + 1], "unknown dtype ", arguments[first + 1]);
}

std::unique_ptr<Device> Placement::make_device() const {
  return outrider::make_device(
      {.kind = device, .cpu_threads = std::max(1, available_cores() / ranks)});
}

std::vector<TokenId> parse_ids(const std::string& text) {
  std::vector<TokenId> ids;
  std::istringstream stream(text);
  for (std::string id; std::getline(stream, id, ',');) ids.push_back(std::stoi(id));
  return ids;
}

int run_tool(const Tool& tool, int argc, char** argv) {
  try {
    run(tool, {argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

void write_columns(const std::string& file, const std::vector<float>& rows, int stride,
                   Range columns, int all_columns) {
  constexpr int64_t kFloatBytes = sizeof(float);
  const int64_t count = std::ssize(rows) / stride;
  const Descriptor out(open(file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
  bool written = ftruncate(out.number(), count * all_columns * kFloatBytes) == 0;
  for (int64_t row = 0; row < count; ++row) {
    written &=
        pwrite(out.number(), rows.data() + row * stride, columns.size() * kFloatBytes,
               (row * all_columns + columns.begin) * kFloatBytes) == columns.size() * kFloatBytes;
  }
  require(written, "cannot write ", file);
}

}  // namespace outrider
