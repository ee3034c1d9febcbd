#include <openssl/crypto.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdlib>
#include <iostream>

#include "engine/engine.h"
#include "engine/ranks/rank_main.h"
#include "server/commands/bench/bench.h"
#include "server/commands/check.h"
#include "server/commands/client.h"
#include "server/commands/command_line.h"
#include "server/commands/log.h"
#include "server/commands/serve.h"
#include "server/commands/terminal.h"
#include "server/config/field.h"
#include "server/node/node.h"

namespace outrider {
namespace {

// The environment comes first, so the file and the flags override it.
Config read_config(const CommandLine& line) {
  std::vector<Setting> settings;
  if (const char* device = std::getenv("OUTRIDER_DEVICE"); device != nullptr && *device != '\0') {
    settings.push_back({.key = "device", .value = device, .origin = "OUTRIDER_DEVICE"});
  }
  settings.insert(settings.end(), line.settings.begin(), line.settings.end());
  Config config = make_config(settings);
  std::string& key = config.engine.cluster.key;
  constexpr const char* kVariable = "OUTRIDER_CLUSTER_KEY";
  const char* value = std::getenv(kVariable);
  if (key.empty() && value != nullptr && *value != '\0') {
    secret_field(key).read({.key = "cluster_key", .value = value, .origin = kVariable});
  }
  return config;
}

void serve_or_join(const Config& config, const std::string& program) {
  configure_log(config.log_level, config.log_format);
  for (const std::string& note : config.notes) spdlog::info("{}", note);
  if (config.engine.cluster.node_rank == 0) return serve(config, program);
  serve_as_node(config);
}

void run(const CommandLine& line, const std::string& program) {
  switch (line.command) {
    case Command::kPrint: std::cout << line.text; break;
    case Command::kServe: serve_or_join(read_config(line), program); break;
    case Command::kCheck: check(read_config(line), line.config_only); break;
    case Command::kGenerate: generate(line.endpoint, line.request, std::cout, std::cerr); break;
    case Command::kBench: bench(line.endpoint, line.bench, line.request, std::cout); break;
    case Command::kHealth:
      require_ready(line.endpoint);
      std::cout << line.endpoint.address << " is ready\n";
      break;
  }
}

}  // namespace
}  // namespace outrider

int main(int argc, char** argv) {
  using namespace outrider;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  bool is_server = false;
  std::signal(SIGXFSZ, SIG_IGN);  // a write past a size limit then fails, as on a full disk
  // gRPC's threads may outlive main(), and must not find OpenSSL torn down.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  try {
    start_log();
    // The server starts its ranks this way. Their arguments are not for the flag parser.
    if (!arguments.empty() && arguments.front() == "rank") {
      return run_rank({arguments.begin() + 1, arguments.end()});
    }
    const CommandLine line = parse_command_line(arguments);
    is_server = line.command == Command::kServe;
    run(line, argv[0]);
    return 0;
  } catch (const std::exception& error) {
    if (is_server) {
      spdlog::error("{}", error.what());
    } else {
      std::cerr << "outrider: " << printable(error.what()) << '\n';
    }
    return 1;
  }
}
