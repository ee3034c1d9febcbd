#include "server/hub/cache.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "core/files.h"
#include "server/hub/names.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

std::string folder_name(std::string model_name) {
  const size_t slash = model_name.find('/');
  if (slash != std::string::npos) model_name.replace(slash, 1, "--");
  return "models--" + model_name;
}

}  // namespace

ModelCache::ModelCache(const fs::path& cache, const std::string& model_name)
    : folder_(cache / folder_name(model_name)),
      locks_(cache / ".locks" / folder_name(model_name)) {}

std::optional<std::string> ModelCache::commit_of(const std::string& revision) const {
  if (is_sha1(revision)) return revision;
  const fs::path ref = folder_ / "refs" / revision;
  const std::string commit = fs::is_regular_file(ref) ? read_text_file(ref) : "";
  return is_sha1(commit) ? std::optional(commit) : std::nullopt;
}

void ModelCache::set_commit(const std::string& revision, const std::string& commit) const {
  if (is_sha1(revision) || commit_of(revision) == commit) return;  // the cache may be read-only
  const fs::path ref = folder_ / "refs" / revision;
  const fs::path draft = folder_ / concat("ref.", random_suffix(), ".incomplete");
  fs::create_directories(ref.parent_path());
  if (!(std::ofstream(draft) << commit << std::flush)) {
    const std::string cause = std::strerror(errno);
    fs::remove(draft);
    fail(ErrorCode::kInvalidArgument, "cannot write ", ref.string(), ": ", cause);
  }
  fs::rename(draft, ref);
}

Descriptor ModelCache::lock(const std::string& checksum, const Interruption& interruption) const {
  const fs::path path = locks_ / (checksum + ".lock");
  fs::create_directories(locks_);
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664));
  const int cause = errno;
  if (file.number() >= 0) {
    fchmod(file.number(), 0664);  // whatever the umask, so that a group can share the cache
  } else {
    file = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));  // another user's
  }
  require(file.number() >= 0, "cannot open ", path.string(), ": ", std::strerror(cause));
  // A file system that has no locks gives another error, and we go on without one.
  for (bool first = true; flock(file.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
       first = false) {
    if (first) spdlog::info("waiting for another download, which holds {}", path.string());
    interruption.sleep(std::chrono::milliseconds(100));
  }
  return file;
}

void ModelCache::link(const std::string& commit, const std::string& file,
                      const std::string& checksum) const {
  const fs::path path = snapshot(commit) / file;
  if (fs::exists(path)) return;
  fs::create_directories(path.parent_path());
  // A rename replaces a link whose blob was deleted, or that another host has just made.
  const fs::path draft = concat(path.string(), '.', random_suffix(), ".incomplete");
  fs::create_symlink(blob(checksum).lexically_relative(path.parent_path()), draft);
  fs::rename(draft, path);
}

}  // namespace outrider
