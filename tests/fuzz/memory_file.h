#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <string_view>

#include "core/error.h"
#include "tests/fuzz/target.h"

namespace outrider {

// Gives an input a path, for code that reads only files.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view content) {
    check_property(write(descriptor_, content.data(), content.size()) == std::ssize(content),
                   "the input can be put in a file");
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  std::filesystem::path path() const { return concat("/proc/self/fd/", descriptor_); }

 private:
  int descriptor_ = memfd_create("input", MFD_CLOEXEC);
};

}  // namespace outrider
