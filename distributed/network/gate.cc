#include "distributed/network/gate.h"

#include <poll.h>

namespace outrider {
namespace {

constexpr std::chrono::seconds kOpeningTime(5);

}  // namespace

Gate::Gate(const TcpAddress& address, std::string secret,
           std::function<void(const Error&)> on_refusal)
    : listener_(tcp_listen(address)),
      secret_(std::move(secret)),
      on_refusal_(std::move(on_refusal)) {}

// Whether the link has opened.
bool Gate::Caller::advance() {
  TlsStream& stream = link.stream;
  if (stream.shake_hands()) {
    const auto name = std::as_writable_bytes(std::span(&link.name, 1));
    name_bytes += stream.receive_some(name.subspan(name_bytes));
    if (name_bytes == name.size() && stream.send_some(name.first(1)) == 1) return true;
  }
  require(Deadline::clock::now() < deadline, stream.peer(), " showed no key in time");
  return false;
}

void Gate::await_callers(std::chrono::milliseconds patience) const {
  std::vector<pollfd> watched = {{listener_.number(), POLLIN}};
  for (const Caller& caller : callers_) {
    watched.push_back({caller.link.stream.descriptor(), caller.link.stream.awaited_event()});
  }
  poll(watched.data(), watched.size(), static_cast<int>(patience.count()));
}

std::vector<OpenedLink> Gate::admit(std::chrono::milliseconds patience) {
  await_callers(patience);
  if (std::optional<TcpCaller> caller = tcp_accept(listener_)) {
    Socket connection(std::move(caller->connection), caller->host);
    if (callers_.size() == kMaxCallers) callers_.pop_front();
    callers_.push_back({{{}, {std::move(connection), TlsStream::Role::kListener, secret_}},
                        Deadline::clock::now() + kOpeningTime});
  }
  std::vector<OpenedLink> opened;
  for (auto caller = callers_.begin(); caller != callers_.end();) {
    bool is_settled = true;
    try {
      is_settled = caller->advance();
      if (is_settled) opened.push_back(std::move(caller->link));
    } catch (const Error& error) {
      on_refusal_(error);
    }
    caller = is_settled ? callers_.erase(caller) : std::next(caller);
  }
  return opened;
}

TlsStream call_gate(const TcpAddress& address, std::string_view secret, LinkName name) {
  const Deadline deadline = Deadline::clock::now() + kOpeningTime;
  TlsStream stream(tcp_connect(address, deadline), TlsStream::Role::kCaller, secret);
  const auto await = [&] {
    if (Deadline::clock::now() >= deadline) {
      fail(ErrorCode::kUnavailable, stream.peer(), " does not answer");
    }
    await_events(stream.descriptor(), stream.awaited_event(), deadline);
  };
  while (!stream.shake_hands()) await();
  while (stream.send_some(std::as_bytes(std::span(&name, 1))) == 0) await();
  for (std::byte confirmation{}; stream.receive_some({&confirmation, 1}) == 0;) await();
  return stream;
}

}  // namespace outrider
