// Feeds a fuzz target: from libFuzzer, or else from the files on the command line. It then prints
// a verdict on each, ended by a zero byte, which no message holds.

#include <fstream>
#include <iostream>
#include <iterator>
#include <span>
#include <vector>

#include "core/error.h"
#include "tests/fuzz/target.h"

namespace outrider {
namespace {

std::string verdict_on(std::string_view input) {
  try {
    fuzz(input);
    return "accepted";
  } catch (const Error& error) {
    check_property(error.code() == ErrorCode::kInvalidArgument, error.what());
    return concat("refused: ", error.what());
  }
}

}  // namespace
}  // namespace outrider

#ifdef OUTRIDER_WITH_LIBFUZZER

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  outrider::verdict_on({data, size});
  return 0;
}

#else

int main(int argc, char** argv) {
  for (const char* path : std::span(argv, argc).subspan(1)) {
    std::ifstream file(path, std::ios::binary);
    outrider::require(file.is_open(), "cannot read ", path);
    const std::vector<char> input(std::istreambuf_iterator<char>(file), {});
    std::cout << outrider::verdict_on({input.data(), input.size()}) << '\0';
  }
}

#endif
