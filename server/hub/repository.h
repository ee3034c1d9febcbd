#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "server/hub/http.h"

namespace outrider {

struct Listing {
  std::string commit;
  std::set<std::string> files;
};

struct RemoteFile {
  std::string commit;
  std::string name;
  std::string checksum;  // the SHA-256 of a large file, or the SHA-1 that Git gives a small one
  int64_t size_bytes = 0;
};

// One model on the hub. Each call makes one try: it throws TransientError if another may help, and
// otherwise an Error that says what the user can do.
class Repository {
 public:
  // Takes bytes of a file, and the offset of the first of them.
  using Receive = std::function<void(int64_t offset, std::string_view bytes)>;

  // The references must outlive it.
  Repository(std::string name, const HubSettings& settings, const Interruption& interruption)
      : name_(std::move(name)), settings_(settings), http_(settings, interruption) {}

  Listing list(const std::string& revision);
  RemoteFile describe(const std::string& commit, const std::string& file);

  // Asks for the file from `first_byte` on. A server that cannot resume starts at 0.
  void read(const RemoteFile& file, int64_t first_byte, const Receive& receive);

 private:
  std::string path_of(const std::string& commit, const std::string& file) const;
  void require_success(const HubResponse& response, const std::string& subject) const;

  std::string name_;
  const HubSettings& settings_;
  HubClient http_;
};

}  // namespace outrider
