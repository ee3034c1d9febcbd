#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "outrider/v1/generation.pb.h"
#include "server/commands/bench/options.h"
#include "server/commands/endpoint.h"
#include "server/config/setting.h"

namespace outrider {

enum class Command : uint8_t { kPrint, kServe, kCheck, kGenerate, kHealth, kBench };

struct CommandLine {
  Command command = Command::kPrint;
  std::string text;               // for kPrint: the help or the version
  std::vector<Setting> settings;  // for kServe and kCheck: the file's, then the flags'
  bool config_only = false;       // for kCheck
  Endpoint endpoint;              // for kGenerate, kHealth and kBench
  v1::GenerateRequest request;    // for kGenerate and kBench
  BenchOptions bench;
};

// `arguments` leaves out the program's name. Reads the config file, if one is named.
CommandLine parse_command_line(const std::vector<std::string>& arguments);

}  // namespace outrider
