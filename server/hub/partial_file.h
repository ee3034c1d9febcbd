#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include "core/descriptor.h"
#include "server/hub/interruption.h"
#include "server/hub/repository.h"

struct evp_md_ctx_st;

namespace outrider {

// A blob on its way into the cache. Its bytes collect in BLOB.incomplete, which a later download
// continues; only whole and verified do they take the blob's name. Hold the blob's lock meanwhile.
class PartialFile {
 public:
  // Throws kResourceExhausted if the disk has no room for the rest.
  PartialFile(std::filesystem::path blob, RemoteFile remote, const Interruption& interruption);
  PartialFile(const PartialFile&) = delete;
  ~PartialFile();

  int64_t size_bytes() const { return size_bytes_; }

  // `offset` is the size so far, or 0 to start again.
  void write(int64_t offset, std::string_view bytes);

  // Makes the bytes the blob if their checksum is right. Otherwise drops them and returns false.
  bool commit();

 private:
  void hash_existing(const Interruption& interruption);
  void start_hash();
  void clear();
  [[noreturn]] void fail_to_write();

  std::filesystem::path blob_;
  std::filesystem::path path_;
  RemoteFile remote_;
  Descriptor file_;
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> hash_;
  int64_t size_bytes_ = 0;
};

}  // namespace outrider
