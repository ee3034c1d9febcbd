#pragma once

#include <string>
#include <vector>

namespace outrider {

// The main function of a rank process. Returns its exit status.
int run_rank(const std::vector<std::string>& arguments);

}  // namespace outrider
