#include "server/hub/partial_file.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <iomanip>
#include <memory>
#include <vector>

#include "server/hub/names.h"
#include "server/hub/progress.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

// Longer than a live download stays silent, as a rule. One that loses its file starts again.
constexpr std::chrono::minutes kAbandonedAfter(10);
constexpr auto kOwnerMark = ".outrider-";

// As the hub gives it: Git's SHA-1 for a small file, and SHA-256 for a large one.
std::string checksum_of(const Descriptor& file, const RemoteFile& remote,
                        const Interruption& interruption) {
  const bool is_git_blob = is_sha1(remote.checksum);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  ensure(
      hash && EVP_DigestInit_ex(hash.get(), is_git_blob ? EVP_sha1() : EVP_sha256(), nullptr) == 1,
      "cannot start a checksum");
  const std::string header = is_git_blob ? concat("blob ", remote.size_bytes, '\0') : "";
  EVP_DigestUpdate(hash.get(), header.data(), header.size());
  std::vector<char> buffer(size_t{1} << 20);
  off_t offset = 0;
  while (const ssize_t count = pread(file.number(), buffer.data(), buffer.size(), offset)) {
    require(count > 0, "cannot read ", remote.name, " back: ", std::strerror(errno));
    EVP_DigestUpdate(hash.get(), buffer.data(), count);
    offset += count;
    interruption.check();
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  ensure(EVP_DigestFinal_ex(hash.get(), digest.data(), &length) == 1, "cannot compute a checksum");
  std::ostringstream hex;
  hex << std::hex << std::setfill('0');
  for (unsigned i = 0; i < length; ++i) hex << std::setw(2) << int{digest[i]};
  return hex.str();
}

// 0 for a file that is not there.
int64_t bytes_in(const fs::path& file) {
  std::error_code absent;
  const uintmax_t bytes = fs::file_size(file, absent);
  return absent ? 0 : static_cast<int64_t>(bytes);
}

void require_room(const fs::path& folder, const std::string& file, int64_t needed_bytes) {
  std::error_code unknown;
  const fs::space_info space = fs::space(folder, unknown);
  // Some network file systems report no size at all.
  if (unknown || space.capacity == 0 || std::cmp_less_equal(needed_bytes, space.available)) return;
  fail(ErrorCode::kResourceExhausted, file, " needs ", format_bytes(needed_bytes), ", but ",
       folder.string(), " has ", format_bytes(static_cast<int64_t>(space.available)),
       " free; HF_HOME moves the cache");
}

}  // namespace

PartialFile::PartialFile(fs::path blob, RemoteFile remote)
    : blob_(std::move(blob)),
      path_(concat(blob_.string(), kOwnerMark, random_suffix(), ".incomplete")),
      remote_(std::move(remote)) {
  fs::create_directories(blob_.parent_path());
  require_room(blob_.parent_path(), remote_.name, remote_.size_bytes - bytes_in(released_path()));
  resume_earlier_work();
  file_ = Descriptor(open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (file_.number() < 0) fail_to_write();
  size_bytes_ = bytes_in(path_);
}

PartialFile::~PartialFile() {
  std::error_code ignored;
  if (size_bytes_ > 0) {
    fs::rename(path_, released_path(), ignored);
  } else {
    fs::remove(path_, ignored);
  }
}

std::vector<fs::path> PartialFile::others_files() const {
  const std::string start = blob_.filename().string() + kOwnerMark;
  std::vector<fs::path> files;
  for (const fs::path& file : fs::directory_iterator(blob_.parent_path())) {
    if (file != path_ && file.filename().string().starts_with(start)) files.push_back(file);
  }
  return files;
}

// Whatever fails here costs only the bytes that might have been saved.
void PartialFile::resume_earlier_work() {
  std::error_code failed;
  // Another user's file can be renamed, but not written.
  if (access(released_path().c_str(), W_OK) == 0) fs::rename(released_path(), path_, failed);
  for (const fs::path& other : others_files()) {
    if (bytes_in(other) > bytes_in(path_)) {
      fs::copy_file(other, path_, fs::copy_options::overwrite_existing, failed);
    }
    const fs::file_time_type written = fs::last_write_time(other, failed);
    if (!failed && fs::file_time_type::clock::now() - written > kAbandonedAfter) {
      fs::remove(other, failed);
    }
  }
}

void PartialFile::clear() {
  if (ftruncate(file_.number(), 0) != 0) fail_to_write();
  size_bytes_ = 0;
}

void PartialFile::write(int64_t offset, std::string_view bytes) {
  if (offset == 0 && size_bytes_ > 0) clear();
  require(offset == size_bytes_, "the hub resumed ", remote_.name, " at the wrong byte");
  if (std::ssize(bytes) > remote_.size_bytes - size_bytes_) {
    clear();
    fail(ErrorCode::kUnavailable, remote_.name, " is longer than the hub said");
  }
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_.number(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write();
    bytes.remove_prefix(count);
    size_bytes_ += count;
  }
}

bool PartialFile::commit(const Interruption& interruption) {
  if (fsync(file_.number()) != 0) fail_to_write();
  if (checksum_of(file_, remote_, interruption) != remote_.checksum || !fs::exists(path_)) {
    clear();
    return false;
  }
  fs::rename(path_, blob_);
  std::error_code ignored;
  fs::remove(released_path(), ignored);
  for (const fs::path& other : others_files()) fs::remove(other, ignored);
  return true;
}

// The bytes go: after a failed write they cannot be trusted, and a full disk needs the room.
void PartialFile::fail_to_write() {
  const int cause = errno;
  std::error_code ignored;
  fs::remove(path_, ignored);
  const bool is_full = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
  fail(is_full ? ErrorCode::kResourceExhausted : ErrorCode::kInvalidArgument, "cannot write ",
       remote_.name, " to ", blob_.parent_path().string(), ": ", std::strerror(cause));
}

}  // namespace outrider
