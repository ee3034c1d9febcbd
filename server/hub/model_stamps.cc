#include "server/hub/model_stamps.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "core/error.h"
#include "server/hub/model_files.h"

namespace outrider {
namespace {

std::atomic<const ModelStamps*> living_stamps = nullptr;

// Not the status change time, which a new owner or link moves too.
bool is_same_version(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino && a.st_size == b.st_size &&
         a.st_mtim.tv_sec == b.st_mtim.tv_sec && a.st_mtim.tv_nsec == b.st_mtim.tv_nsec;
}

}  // namespace

ModelStamps::ModelStamps(const std::vector<std::filesystem::path>& folders, bool with_weights) {
  for (const std::filesystem::path& folder : folders) {
    if (folder.empty()) continue;
    const auto offers = [&](const std::string& file) {
      return access((folder / file).c_str(), F_OK) == 0;
    };
    const auto note = [&](const std::string& file) {
      Stamp stamp{.path = (folder / file).string()};
      stamp.refusal =
          stamp.path +
          " changed while the model was loading; start again when its files are complete";
      if (stat(stamp.path.c_str(), &stamp.status) == 0) stamps_.push_back(std::move(stamp));
    };
    try {
      walk_model_files(
          {.folder = folder, .with_weights = with_weights, .offers = offers, .need = note});
    } catch (const Error&) {
      continue;  // the reader of the missing file says more about it
    }
  }
  living_stamps = this;
  std::signal(SIGBUS, on_bus_error);
}

ModelStamps::~ModelStamps() {
  std::signal(SIGBUS, SIG_DFL);
  living_stamps = nullptr;
}

const ModelStamps::Stamp* ModelStamps::first_changed() const {
  for (const Stamp& stamp : stamps_) {
    struct stat now {};
    if (stat(stamp.path.c_str(), &now) != 0 || !is_same_version(stamp.status, now)) return &stamp;
  }
  return nullptr;
}

void ModelStamps::require_unchanged() const {
  if (const Stamp* changed = first_changed()) fail(ErrorCode::kInvalidArgument, changed->refusal);
}

void ModelStamps::on_bus_error(int signal) {
  const ModelStamps* stamps = living_stamps;
  if (const Stamp* changed = stamps != nullptr ? stamps->first_changed() : nullptr) {
    for (const std::string_view part : {std::string_view(changed->refusal), {"\n"}}) {
      if (write(STDERR_FILENO, part.data(), part.size()) < 0) break;
    }
    _exit(1);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace outrider
