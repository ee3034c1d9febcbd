#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "core/descriptor.h"
#include "server/hub/interruption.h"
#include "server/hub/repository.h"

namespace outrider {

// A blob on its way into the cache. Only whole and verified do its bytes take the blob's name.
//
// Locks do not hold between hosts on every file system, so no two processes ever write one file.
// Each has its own BLOB.outrider-RANDOM.incomplete. One that gives up renames it to
// BLOB.incomplete, for the next to take over. What a killed process leaves may look like another's
// work in progress, so that is only copied.
class PartialFile {
 public:
  // Throws kResourceExhausted if the disk has no room for the rest.
  PartialFile(std::filesystem::path blob, RemoteFile remote);
  PartialFile(const PartialFile&) = delete;
  ~PartialFile();

  int64_t size_bytes() const { return size_bytes_; }

  // `offset` is the size so far, or 0 to start again.
  void write(int64_t offset, std::string_view bytes);

  // Reads the file back, and makes it the blob if its checksum is right. Otherwise drops its bytes
  // and returns false.
  bool commit(const Interruption& interruption);

 private:
  std::filesystem::path released_path() const { return blob_.string() + ".incomplete"; }
  std::vector<std::filesystem::path> others_files() const;
  void resume_earlier_work();
  void clear();
  [[noreturn]] void fail_to_write();

  std::filesystem::path blob_;
  std::filesystem::path path_;
  RemoteFile remote_;
  Descriptor file_;
  int64_t size_bytes_ = 0;
};

}  // namespace outrider
