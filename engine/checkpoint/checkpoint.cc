#include "engine/checkpoint/checkpoint.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "core/error.h"
#include "engine/checkpoint/pytorch_archive.h"
#include "engine/checkpoint/quoted_name.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/checkpoint/weight_files.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

using Tensors = std::map<std::string, StoredTensor>;
using Parser = Tensors (*)(std::span<const std::byte>, const fs::path&);

// A dangling link counts, so that the error is about that file.
bool has_entry(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

Tensors map_tensors(const fs::path& path, Parser parse, std::vector<Memory>& mappings) {
  std::error_code error;
  const size_t size = fs::file_size(path, error);  // fails for all but regular files
  require(!error, "cannot read ", path.string(), ": ", error.message());
  if (size == 0) return parse({}, path);

  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"));
  require(file != nullptr, "cannot read ", path.string(), ": ", std::strerror(errno));
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  require(data != MAP_FAILED, "cannot map ", path.string(), ": ", std::strerror(errno));
  mappings.emplace_back(data, [size](void* mapping) { munmap(mapping, size); });
  return parse({static_cast<const std::byte*>(data), size}, path);
}

Tensors map_shards(const fs::path& index, Parser parse, std::vector<Memory>& mappings) {
  Tensors all;
  for (const auto& [shard, listed] : read_shard_index(index)) {
    const fs::path file = index.parent_path() / shard;
    require(has_entry(file), file.string(), " is missing, and ", index.string(), " puts tensor ",
            quoted_name(*listed.begin()), " in it");
    Tensors held = map_tensors(file, parse, mappings);
    for (const std::string& name : listed) {
      require(held.contains(name), file.string(), " lacks tensor ", quoted_name(name), ", which ",
              index.string(), " puts in it");
    }
    for (const auto& [name, tensor] : held) {
      require(listed.contains(name), file.string(), " holds tensor ", quoted_name(name), ", which ",
              index.string(), " does not put in it");
    }
    all.merge(held);
  }
  return all;
}

}  // namespace

std::string shape_text(const std::vector<int64_t>& shape) {
  std::string text;
  for (const int64_t size : shape) text += concat(text.empty() ? "" : ", ", size);
  return concat("[", text, "]");
}

std::string label_of(const std::string& name, const StoredTensor& tensor) {
  return concat("tensor ", name, " in ", tensor.file.filename().string());
}

Checkpoint::Checkpoint(const fs::path& folder) {
  std::error_code ignored;
  require(fs::is_directory(folder, ignored), folder.string(), " is not a folder");
  const WeightFile file = choose_weight_file(
      folder.string(), [&](const std::string& name) { return has_entry(folder / name); });
  const Parser parse = file.is_pickled ? parse_pytorch_archive : parse_safetensors;
  tensors_ = (file.is_index ? map_shards : map_tensors)(folder / file.name, parse, mappings_);
}

}  // namespace outrider
