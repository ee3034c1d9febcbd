#include "server/hub/model_folder.h"

#include <spdlog/spdlog.h>

#include <optional>

#include "core/files.h"
#include "server/hub/cache.h"
#include "server/hub/model_files.h"
#include "server/hub/names.h"
#include "server/hub/partial_file.h"
#include "server/hub/progress.h"
#include "server/hub/repository.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxTries = 5;
constexpr std::chrono::milliseconds kFirstPause(250);  // doubles with each failure
constexpr std::chrono::minutes kLongestWait(10);       // the hub counts requests over 5 minutes

HubSettings settings_for(const ModelSource& source) {
  return read_hub_settings({.token = source.token, .cache = expand_home(source.cache)});
}

// Brings one revision of one model into the cache.
class ModelDownload {
 public:
  explicit ModelDownload(const ModelSource& source)
      : source_(source),
        interruption_(source.interrupted),
        cache_(settings_.cache, source.name_or_folder),
        repository_(source.name_or_folder, settings_, interruption_) {}

  fs::path run() {
    const std::optional<fs::path> cached = cached_snapshot();
    if (settings_.offline) {
      if (cached) return *cached;
      fail(ErrorCode::kInvalidArgument, "HF_HUB_OFFLINE is set, there is no such folder, and ",
           settings_.cache.string(), " holds no complete copy of revision \"", source_.revision,
           "\"");
    }
    const auto list = [&] { return repository_.list(source_.revision); };
    if (!cached) return fetch_snapshot(with_retries(list));
    longest_wait_ = {};
    try {
      return fetch_snapshot(list());
    } catch (const std::runtime_error& error) {
      interruption_.check();
      spdlog::warn("using the cached copy of {}: {}", source_.name_or_folder, error.what());
      return *cached;
    }
  }

 private:
  std::optional<fs::path> cached_snapshot() const {
    const std::optional<std::string> commit = cache_.commit_of(source_.revision);
    if (!commit) return std::nullopt;
    const fs::path folder = cache_.snapshot(*commit);
    try {
      walk_model_files(
          {.folder = folder,
           .with_weights = source_.with_weights,
           .offers = [&](const std::string& file) { return fs::exists(folder / file); },
           .need = [](const std::string&) {}});
      return folder;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  // The revision moves to the new commit last, so that a broken update leaves the old one usable.
  fs::path fetch_snapshot(const Listing& listing) {
    fs::path folder = cache_.snapshot(listing.commit);
    walk_model_files(
        {.folder = folder,
         .with_weights = source_.with_weights,
         .offers = [&](const std::string& file) { return listing.files.contains(file); },
         .need = [&](const std::string& file) { fetch_file(listing.commit, file); },
         .before_weights =
             [&](const std::string& file) {
               if (source_.vet && !fs::exists(folder / file)) source_.vet(folder);
             }});
    // A snapshot without weights must not take the place of a whole one.
    if (source_.with_weights || !cache_.commit_of(source_.revision)) {
      cache_.set_commit(source_.revision, listing.commit);
    }
    return folder;
  }

  void fetch_file(const std::string& commit, const std::string& file) {
    if (fs::exists(cache_.snapshot(commit) / file)) return;
    const RemoteFile remote = with_retries([&] { return repository_.describe(commit, file); });
    const Descriptor lock = cache_.lock(remote.checksum, interruption_);
    try {
      if (!has_blob(remote)) fetch_blob(remote);
    } catch (const std::runtime_error&) {
      if (!has_blob(remote)) throw;  // or else another host was first, and cleared our file away
    }
    cache_.link(commit, file, remote.checksum);
  }

  bool has_blob(const RemoteFile& remote) const {
    std::error_code absent;
    return std::cmp_equal(fs::file_size(cache_.blob(remote.checksum), absent), remote.size_bytes);
  }

  // A wrong checksum earns one fresh start, since the fault may lie in the bytes that were resumed.
  void fetch_blob(const RemoteFile& remote) {
    for (int start = 0; start < 2; ++start) {
      PartialFile partial(cache_.blob(remote.checksum), remote);
      int64_t furthest_byte = partial.size_bytes();
      const auto advanced = [&] {
        const int64_t before = furthest_byte;
        furthest_byte = std::max(furthest_byte, partial.size_bytes());
        return furthest_byte > before;
      };
      with_retries([&] { fetch_rest(remote, partial); }, advanced);
      if (partial.commit(interruption_) || has_blob(remote)) return;
    }
    fail(ErrorCode::kUnavailable, remote.name, " arrived twice with a wrong checksum");
  }

  void fetch_rest(const RemoteFile& remote, PartialFile& partial) {
    if (partial.size_bytes() >= remote.size_bytes) return;
    Progress progress({.name = concat(source_.name_or_folder, "/", remote.name),
                       .first_byte = partial.size_bytes(),
                       .total_bytes = remote.size_bytes,
                       .allow_bar = settings_.progress_bar});
    repository_.read(remote, partial.size_bytes(), [&](int64_t offset, std::string_view bytes) {
      partial.write(offset, bytes);
      progress.update(partial.size_bytes());
    });
    if (partial.size_bytes() < remote.size_bytes)
      throw TransientError(remote.name + " ended early");
  }

  // A try that `advanced` the work starts the count again.
  template <class Try>
  std::invoke_result_t<Try> with_retries(const Try& attempt,
                                         const std::function<bool()>& advanced = {}) const {
    for (int failures = 1;; ++failures) {
      try {
        return attempt();
      } catch (const TransientError& error) {
        if (advanced && advanced()) failures = 1;
        if (failures == kMaxTries)
          fail(error.code(), error.what(), "; gave up after ", kMaxTries, " tries");
        if (error.wait() > longest_wait_) {
          fail(error.code(), error.what(), ", and asks us to wait ", error.wait().count(), " s");
        }
        const auto pause =
            std::max<std::chrono::milliseconds>(kFirstPause * (1 << (failures - 1)), error.wait());
        spdlog::warn("{}: {}; trying again in {} s", source_.name_or_folder, error.what(),
                     std::chrono::duration<double>(pause).count());
        interruption_.sleep(pause);
      }
    }
  }

  const ModelSource& source_;
  const HubSettings settings_ = settings_for(source_);
  const Interruption interruption_;
  const ModelCache cache_;
  Repository repository_;
  std::chrono::seconds longest_wait_ = kLongestWait;  // none if a cached copy can serve
};

}  // namespace

fs::path locate_model(const ModelSource& source) {
  const std::string& name = source.name_or_folder;
  require(!name.empty(), "the model's name is empty");
  std::error_code cause;
  const fs::file_status status = fs::status(name, cause);
  if (fs::is_directory(status)) return name;
  require(!fs::exists(status), "the model ", name,
          " is a file; give the folder that holds its config.json");
  require(is_model_name(name), "cannot open the model folder ", name, ": ", cause.message(),
          " (a Hugging Face name has the form owner/model)");
  require(is_contained_path(source.revision), "revision \"", source.revision,
          "\" is not a branch, tag or commit");
  try {
    return ModelDownload(source).run();
  } catch (const Error& error) {
    fail(error.code(), "cannot get the model ", name, ": ", error.what());
  } catch (const fs::filesystem_error& error) {
    const bool is_full =
        error.code() == std::errc::no_space_on_device || error.code().value() == EDQUOT;
    fail(is_full ? ErrorCode::kResourceExhausted : ErrorCode::kInvalidArgument,
         "cannot cache the model ", name, ": ", error.path1().string(), ": ",
         error.code().message());
  }
}

}  // namespace outrider
