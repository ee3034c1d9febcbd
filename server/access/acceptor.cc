#include "server/access/acceptor.h"

#include <poll.h>
#include <spdlog/spdlog.h>

#include "distributed/network/tcp.h"

namespace outrider {
namespace {

constexpr std::chrono::milliseconds kAcceptPause(50);
constexpr std::chrono::seconds kPauseWarningInterval(60);

}  // namespace

Acceptor::Acceptor(std::vector<Descriptor> listeners, AcceptorOptions options)
    : listeners_(std::move(listeners)),
      options_(std::move(options)),
      thread_([this](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          try {
            accept_some();
          } catch (const std::exception& reason) {
            pause(reason);
          }
        }
      }) {}

int Acceptor::port() const { return local_address(listeners_.front().number()).port; }

void Acceptor::accept_some() {
  std::vector<pollfd> watched;
  watched.reserve(listeners_.size());
  for (const Descriptor& listener : listeners_) watched.push_back({listener.number(), POLLIN});
  if (poll(watched.data(), watched.size(), kAcceptPause.count()) <= 0) return;
  for (const Descriptor& listener : listeners_) {
    if (options_.check_room) options_.check_room();
    if (auto caller = tcp_accept(listener)) options_.take(std::move(caller->connection));
  }
}

// The next attempt would fail at once, and the thread would spin.
void Acceptor::pause(const std::exception& reason) {
  if (const auto now = std::chrono::steady_clock::now(); now >= next_warning_) {
    spdlog::warn("new {} connections have to wait: {}", options_.protocol, reason.what());
    next_warning_ = now + kPauseWarningInterval;
  }
  std::this_thread::sleep_for(kAcceptPause);
}

}  // namespace outrider
