#include "distributed/network/tunnel.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "core/error.h"

namespace outrider {
namespace {

// One direction of a tunnel.
class Lane {
 public:
  bool is_broken() const { return broken_; }
  int source_events() const { return unsent_.empty() ? POLLIN : 0; }
  int sink_events() const { return unsent_.empty() ? 0 : POLLOUT; }

  // Whether any bytes reached the sink.
  template <class Source, class Sink>
  bool advance(Source& source, Sink& sink) {
    if (broken_) return false;
    try {
      if (unsent_.empty()) unsent_ = std::span(buffer_).first(source.receive_some(buffer_));
      const size_t sent = sink.send_some(unsent_);
      unsent_ = unsent_.subspan(sent);
      return sent > 0;
    } catch (const Error&) {
      broken_ = true;
      return false;
    }
  }

 private:
  std::array<std::byte, 64 << 10> buffer_{};
  std::span<const std::byte> unsent_;
  bool broken_ = false;
};

}  // namespace

Tunnel::Tunnel(Socket local, TlsStream remote)
    : local_(std::move(local)), remote_(std::move(remote)), thread_([this] { relay(); }) {}

Tunnel::~Tunnel() { shutdown(local_.descriptor(), SHUT_RDWR); }

void Tunnel::relay() {
  Lane inward;
  Lane outward;
  for (bool hung_up = false;;) {
    const bool received = inward.advance(remote_, local_);
    const bool sent = outward.advance(local_, remote_);
    if (received || sent) continue;
    if (hung_up || inward.is_broken() || outward.is_broken()) break;
    std::array<pollfd, 2> ends = {{
        {local_.descriptor(), static_cast<short>(outward.source_events() | inward.sink_events())},
        {remote_.descriptor(), static_cast<short>(inward.source_events() | outward.sink_events())},
    }};
    poll(ends.data(), ends.size(), -1);
    hung_up = ((ends[0].revents | ends[1].revents) & (POLLHUP | POLLERR)) != 0;
  }
  shutdown(local_.descriptor(), SHUT_RDWR);
  shutdown(remote_.descriptor(), SHUT_RDWR);
}

}  // namespace outrider
