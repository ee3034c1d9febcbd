#pragma once

// What the programs that Python tests drive have in common.

#include <functional>
#include <string>
#include <vector>

#include "core/device.h"
#include "core/dtype.h"
#include "core/portable.h"
#include "distributed/socket.h"

namespace outrider {

using Arguments = std::vector<std::string>;

// The DEVICE DTYPE RANKS of a command line.
struct Placement {
  Placement(const Arguments& arguments, size_t first);
  std::unique_ptr<Device> make_device() const;

  DeviceKind device;
  DType dtype = DType::kFloat32;
  int ranks;
};

// "1,2,3".
std::vector<TokenId> parse_ids(const std::string& text);

struct Tool {
  std::vector<std::string> parameters;  // their names, DEVICE DTYPE RANKS among them
  std::function<void(const Arguments&, const Placement&, Peers)> run_rank;
};

// Runs the program again as each rank; on a GPU they share it. Returns the exit status.
int run_tool(const Tool& tool, int argc, char** argv);

// Writes this rank's columns of float32 rows into a file of rows that are `all_columns` wide.
void write_columns(const std::string& file, const std::vector<float>& rows, int stride,
                   Range columns, int all_columns);

}  // namespace outrider
