// text_bench [TOKENIZER_JSON...]: how the work on a request's text grows with its size.
// Prints a Markdown table of CPU time and peak memory at a size and at ten times that size.

#include <iomanip>
#include <iostream>
#include <span>

#include "bench/text/cost.h"
#include "bench/text/workloads.h"
#include "core/error.h"

namespace outrider {
namespace {

constexpr double kBytesPerMegabyte = 1e6;

void print_row(const Workload& workload) {
  const Cost usual = measure_cost(workload.prepare(workload.size));
  const Cost large = measure_cost(workload.prepare(10 * workload.size));
  std::cout << std::fixed << std::setprecision(2) << "| " << workload.name << " | " << workload.size
            << " | " << 1000 * usual.cpu_seconds << " | " << 1000 * large.cpu_seconds << " | "
            << large.cpu_seconds / usual.cpu_seconds << " | "
            << static_cast<double>(usual.peak_bytes) / kBytesPerMegabyte << " | "
            << static_cast<double>(large.peak_bytes) / kBytesPerMegabyte << " |" << std::endl;
}

}  // namespace
}  // namespace outrider

int main(int argc, char** argv) {
  using namespace outrider;
  try {
    std::cout << "| Work | Size | ms | ms at 10× | Time ratio | MB | MB at 10× |\n"
              << "|---|---:|---:|---:|---:|---:|---:|\n";
    for (const char* file : std::span(argv + 1, argc - 1)) {
      for (const Workload& workload : tokenizer_workloads(file)) print_row(workload);
    }
    for (const Workload& workload : stop_workloads()) print_row(workload);
    for (const Workload& workload : lookup_workloads()) print_row(workload);
  } catch (const Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
