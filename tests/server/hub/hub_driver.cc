// hub_driver MODEL [REVISION [no-weights]]: lets the Python tests call locate_model().
// Prints the folder, or an Error with exit status 1. The log goes to standard error, and SIGINT
// interrupts.

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <iostream>

#include "core/error.h"
#include "server/hub/model_folder.h"

int main(int argc, char** argv) {
  spdlog::set_default_logger(spdlog::stderr_logger_st("hub"));
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  const auto interrupted = [&] {
    return sigpending(&signals) == 0 && sigismember(&signals, SIGINT) == 1;
  };
  try {
    outrider::require(argc > 1, "usage: hub_driver MODEL [REVISION [no-weights]]");
    std::cout << outrider::locate_model({.name_or_folder = argv[1],
                                         .revision = argc > 2 ? argv[2] : "main",
                                         .with_weights = argc <= 3,
                                         .interrupted = interrupted})
                     .string();
  } catch (const outrider::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
