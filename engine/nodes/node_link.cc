#include "engine/nodes/node_link.h"

#include <poll.h>

#include "core/error.h"
#include "distributed/network/tcp.h"

namespace outrider {

NodeLink::NodeLink(TlsStream stream, const std::string& peer, std::chrono::milliseconds timeout) {
  auto [near, far] = make_socket_pair();
  socket_ = Socket(std::move(near), peer);
  socket_.set_timeout(timeout);
  probe_connection(stream.descriptor(), timeout);
  tunnel_ = std::make_unique<Tunnel>(Socket(std::move(far), peer), std::move(stream));
}

void NodeLink::send(std::string_view message) {
  try {
    socket_.send_message(message);
  } catch (const Error&) {
    return;
  }
}

std::optional<std::string> NodeLink::receive(std::chrono::milliseconds patience) {
  if (!await_events(socket_.descriptor(), POLLIN, Deadline::clock::now() + patience)) return {};
  return socket_.receive_message();
}

}  // namespace outrider
