#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace outrider {

// Each fuzz target defines this. It throws kInvalidArgument if the code under test refuses the
// input, and otherwise checks what that code has promised of its result. Any other exception is a
// finding.
void fuzz(std::string_view input);

// Aborts, since an exception would pass for a refusal.
inline void check_property(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "this does not hold: %s\n", property);
  std::abort();
}

}  // namespace outrider
