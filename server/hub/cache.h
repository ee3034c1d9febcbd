#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/descriptor.h"
#include "server/hub/interruption.h"

namespace outrider {

// One model's part of the Hugging Face cache, which huggingface_hub shares:
//   models--OWNER--NAME/blobs/CHECKSUM          a file's bytes
//   models--OWNER--NAME/snapshots/COMMIT/FILE   a relative link to a blob
//   models--OWNER--NAME/refs/REVISION           the commit that a branch or tag last named
//   .locks/models--OWNER--NAME/CHECKSUM.lock    held with flock() while a blob is written
// Every name given to it must have passed its check in names.h.
class ModelCache {
 public:
  ModelCache(const std::filesystem::path& cache, const std::string& model_name);

  std::filesystem::path blob(const std::string& checksum) const {
    return folder_ / "blobs" / checksum;
  }
  std::filesystem::path snapshot(const std::string& commit) const {
    return folder_ / "snapshots" / commit;
  }

  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;

  // Waits until no other download holds the blob. Closing the result releases it.
  Descriptor lock(const std::string& checksum, const Interruption& interruption) const;

  void link(const std::string& commit, const std::string& file, const std::string& checksum) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace outrider
