#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <string>
#include <vector>

namespace outrider {

// Remembers which version of each model file was there when loading began. Several processes read
// the files one after another, so a change in between would give a mixture of two models.
//
// While it lives, a bus error from a mapped file that was truncated ends the process with the
// file's name. Only one may live at a time.
class ModelStamps {
 public:
  // Those files of the folders that the server reads. An empty path is skipped.
  ModelStamps(const std::vector<std::filesystem::path>& folders, bool with_weights);
  ModelStamps(const ModelStamps&) = delete;
  ModelStamps& operator=(const ModelStamps&) = delete;
  ~ModelStamps();

  // Throws kInvalidArgument with a file that has been written, replaced or removed since.
  void require_unchanged() const;

  // Runs `load`. A changed file is an error, and takes the place of any other, which it explains.
  template <class Load>
  auto guard(const Load& load) const {
    auto loaded = [&] {
      try {
        return load();
      } catch (const std::exception&) {
        require_unchanged();
        throw;
      }
    }();
    require_unchanged();
    return loaded;
  }

 private:
  struct Stamp {
    std::string path;
    std::string refusal;  // made beforehand, since a signal handler cannot allocate
    struct stat status {};
  };

  const Stamp* first_changed() const;
  static void on_bus_error(int signal);

  std::vector<Stamp> stamps_;
};

}  // namespace outrider
