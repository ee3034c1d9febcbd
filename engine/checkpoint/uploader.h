#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/cpu/thread_pool.h"
#include "core/device.h"

namespace outrider {

// Converts pieces of a weight on the host's threads, and uploads them a few megabytes at a time.
class Uploader {
 public:
  explicit Uploader(Device& device) : device_(device) {}

  struct Pieces {
    void* destination = nullptr;
    int count = 0;
    size_t bytes = 0;  // of each
    size_t pitch = 0;  // from one to the next; the gaps are filled with zeros
  };
  // `convert` writes the piece of that index. It may throw, and runs on several threads at once.
  void upload(const Pieces& pieces, const std::function<void(int, std::byte*)>& convert);

 private:
  Device& device_;
  std::optional<ThreadPool> pool_;  // started for the first large block
  std::vector<std::byte> block_;
};

}  // namespace outrider
