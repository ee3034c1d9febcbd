#pragma once

#include <map>
#include <string>
#include <string_view>

namespace outrider {

// The content of each entry of a zip or zip64 archive, by name, as views of `bytes`. Compressed
// entries are refused, and checksums are not read, since that would touch every page.
std::map<std::string_view, std::string_view> parse_zip(std::string_view bytes,
                                                       const std::string& file);

}  // namespace outrider
