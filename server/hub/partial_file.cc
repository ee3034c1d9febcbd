#include "server/hub/partial_file.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <iomanip>
#include <vector>

#include "server/hub/names.h"
#include "server/hub/progress.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

std::string finish_hash(EVP_MD_CTX* hash) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  ensure(EVP_DigestFinal_ex(hash, digest.data(), &length) == 1, "cannot compute a checksum");
  std::ostringstream hex;
  hex << std::hex << std::setfill('0');
  for (unsigned i = 0; i < length; ++i) hex << std::setw(2) << int{digest[i]};
  return hex.str();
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

PartialFile::PartialFile(fs::path blob, RemoteFile remote, const Interruption& interruption)
    : blob_(std::move(blob)),
      path_(blob_.string() + ".incomplete"),
      remote_(std::move(remote)),
      hash_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  fs::create_directories(blob_.parent_path());
  const int64_t present_bytes = fs::exists(path_) ? static_cast<int64_t>(fs::file_size(path_)) : 0;
  require_room(blob_.parent_path(), remote_.name, remote_.size_bytes - present_bytes);
  file_ = Descriptor(open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (file_.number() < 0) fail_to_write();
  start_hash();
  hash_existing(interruption);
}

PartialFile::~PartialFile() {
  std::error_code ignored;
  if (size_bytes_ == 0) fs::remove(path_, ignored);
}

void PartialFile::start_hash() {
  const bool is_git_blob = is_sha1(remote_.checksum);
  ensure(hash_ &&
             EVP_DigestInit_ex(hash_.get(), is_git_blob ? EVP_sha1() : EVP_sha256(), nullptr) == 1,
         "cannot start a checksum");
  if (!is_git_blob) return;
  const std::string header = concat("blob ", remote_.size_bytes, '\0');
  EVP_DigestUpdate(hash_.get(), header.data(), header.size());
}

void PartialFile::hash_existing(const Interruption& interruption) {
  std::vector<char> buffer(size_t{1} << 20);
  while (const ssize_t count = read(file_.number(), buffer.data(), buffer.size())) {
    require(count > 0, "cannot read ", path_.string(), ": ", std::strerror(errno));
    EVP_DigestUpdate(hash_.get(), buffer.data(), count);
    size_bytes_ += count;
    interruption.check();
  }
}

void PartialFile::clear() {
  if (ftruncate(file_.number(), 0) != 0) fail_to_write();
  size_bytes_ = 0;
  start_hash();
}

void PartialFile::write(int64_t offset, std::string_view bytes) {
  if (offset == 0 && size_bytes_ > 0) clear();
  require(offset == size_bytes_, "the hub resumed ", remote_.name, " at the wrong byte");
  if (std::ssize(bytes) > remote_.size_bytes - size_bytes_) {
    clear();
    fail(ErrorCode::kUnavailable, remote_.name, " is longer than the hub said");
  }
  EVP_DigestUpdate(hash_.get(), bytes.data(), bytes.size());
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_.number(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write();
    bytes.remove_prefix(count);
    size_bytes_ += count;
  }
}

bool PartialFile::commit() {
  if (finish_hash(hash_.get()) != remote_.checksum) {
    clear();
    return false;
  }
  if (fsync(file_.number()) != 0) fail_to_write();
  fs::rename(path_, blob_);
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
