#include "server/commands/check.h"

#include <iostream>

#include "server/commands/front_ends.h"
#include "server/commands/preparation.h"
#include "server/commands/terminal.h"

namespace outrider {

void check(const Config& config, bool config_only) {
  for (const std::string& line : config.notes) std::cout << printable(line) << '\n';
  read_access(config);
  if (config_only) {
    std::cout << "OK, but the models were not looked at\n";
    return;
  }
  const Preparation prepared = prepare(config, GpuPolicy::kAssumed, [] { return false; });
  for (const std::string& line : prepared.settings) std::cout << printable(line) << '\n';
  for (const std::string& line : prepared.notes) std::cout << printable(line) << '\n';
  for (const std::string& line : prepared.warnings) {
    std::cout << "warning: " << printable(line) << '\n';
  }
  for (const std::string& line : prepared.errors) std::cout << "error: " << printable(line) << '\n';
  std::cout << (prepared.errors.empty() ? "OK\n" : "OK, but for the errors above\n");
}

}  // namespace outrider
