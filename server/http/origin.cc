#include "server/http/origin.h"

#include <string_view>

namespace outrider {
namespace {

// A stranger who owns a domain can point it at this machine, and our page's origin is then his.
// He cannot do so with an IP address, or with a name that the public DNS does not hold.
bool is_beyond_public_dns(std::string_view host_and_port) {
  if (host_and_port.starts_with('[')) return true;
  const std::string_view host = host_and_port.substr(0, host_and_port.find(':'));
  return host.find('.') == std::string_view::npos || host.ends_with(".localhost") ||
         host.find_first_not_of("0123456789.") == std::string_view::npos;
}

}  // namespace

bool has_trusted_origin(const HttpRequest& request) {
  if (request.origin.empty()) return true;  // browsers name it in every POST
  const bool is_own_page =
      request.origin == "http://" + request.host || request.origin == "https://" + request.host;
  return is_own_page && is_beyond_public_dns(request.host);
}

}  // namespace outrider
