#pragma once

#include <string>
#include <string_view>

#include "core/error.h"

namespace outrider {

// "host:port", with an IPv6 address in brackets.
inline std::string address_of(std::string_view host, int port) {
  const bool is_bare_ipv6 = host.find(':') != std::string_view::npos && !host.starts_with('[');
  return is_bare_ipv6 ? concat('[', host, "]:", port) : concat(host, ':', port);
}

}  // namespace outrider
