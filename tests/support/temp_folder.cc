#include "tests/support/temp_folder.h"

#include <cstdlib>
#include <fstream>

#include "core/error.h"

namespace outrider {

TempFolder::TempFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "outrider-XXXXXX";
  ensure(mkdtemp(pattern.data()) != nullptr, "cannot create ", pattern);
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempFolder::write(const std::filesystem::path& name,
                                        std::string_view content) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

}  // namespace outrider
