#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <map>

#include "core/error.h"

namespace outrider {

// Counts the connections that were handed to gRPC, which does not tell when it closes one. A socket
// is open while its descriptor still has its inode. One thread at a time may call it.
class ConnectionCount {
 public:
  explicit ConnectionCount(size_t most) : most_(most) {}

  void add(int descriptor) { inodes_[descriptor] = inode_of(descriptor); }

  void require_room() {
    if (inodes_.size() < most_) return;
    std::erase_if(inodes_, [](const auto& entry) { return inode_of(entry.first) != entry.second; });
    require(inodes_.size() < most_, most_,
            " are open, which is this port's share of the limit on open files");
  }

 private:
  static ino_t inode_of(int descriptor) {
    struct stat status {};
    return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
  }

  size_t most_;
  std::map<int, ino_t> inodes_;  // by descriptor
};

}  // namespace outrider
